"""Boxes as arrays: their kinds, angles, rectangles and affine transforms."""
