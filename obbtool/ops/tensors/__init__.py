"""The operators that torch's autograd, `vmap`, compiler and exporter see.

These modules import torch, so they are imported only by a call that has been given a tensor.
"""
