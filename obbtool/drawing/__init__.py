"""Boxes on their pictures, for `draw` and for the HTML pages."""
