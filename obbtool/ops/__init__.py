"""Arrays in, arrays out: overlaps, NMS, losses, assignment, anchors, deltas and rounding."""
