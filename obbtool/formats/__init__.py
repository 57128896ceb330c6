"""Read and write `Detections`: one module per format, each with one line in `registry`."""
