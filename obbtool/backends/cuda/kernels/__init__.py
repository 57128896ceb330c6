"""The Triton kernels, and the functions that they inline.

Every offset is 64 bits wide, because N x M can exceed 2^31. Lanes past the end repeat the last
item, so that only stores need a mask.
"""
