"""Shards of whole images on a Dask cluster. A task runs the single-machine code on one shard."""
