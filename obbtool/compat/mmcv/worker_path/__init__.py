"""A folder that `install` puts first on `sys.path`, which spawned workers inherit."""
