"""Regression losses between aligned boxes, for tensors and arrays."""
