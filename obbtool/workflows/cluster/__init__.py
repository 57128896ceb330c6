"""Running `eval`, `nms` and `merge` on a Dask cluster."""
