"""The public functions that take tables or paths, and the results that they return."""
