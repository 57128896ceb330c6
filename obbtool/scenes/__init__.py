"""Tiles, and the whole images that they were cut from."""
