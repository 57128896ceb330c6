"""Non-maximum suppression of arrays and tensors."""
