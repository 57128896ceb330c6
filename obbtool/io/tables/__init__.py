"""Conversion of rows, records and columns to `Detections` and back, shared by the formats."""
