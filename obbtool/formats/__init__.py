"""Files to `Detections` and back: one module a format, and one line each in `registry`."""
