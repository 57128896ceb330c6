"""Non-maximum suppression: arrays in, arrays out."""
