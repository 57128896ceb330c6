"""IoU and the other measures of overlap: arrays in, arrays out."""
