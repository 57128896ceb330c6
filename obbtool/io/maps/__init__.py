"""Coordinate systems and georeferenced images. These modules need the `geo` extra."""
