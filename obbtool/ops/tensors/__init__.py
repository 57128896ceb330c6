"""The operators that torch's autograd, `vmap`, compiler and exporter see.

These modules import torch, so they are imported only when a call is given a tensor.
"""
