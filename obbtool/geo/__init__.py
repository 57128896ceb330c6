"""Maps, over the libraries of the extra `geo`, which are imported on first use."""
