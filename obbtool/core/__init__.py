"""Boxes, the `Detections` table, the meaning of its columns, and errors."""
