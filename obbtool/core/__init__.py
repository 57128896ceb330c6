"""Boxes, the `Detections` table and what it knows about them, and errors."""
