"""The ways from rows, records and columns to `Detections` and back, which the formats share."""
