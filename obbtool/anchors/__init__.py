"""Anchor grids and pyramids, and how well they cover labelled objects."""
