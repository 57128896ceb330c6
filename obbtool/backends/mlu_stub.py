"""Simulate a Cambricon MLU: run the code of `torch:mlu` on NumPy, under an MLU's limits."""

import array_api_compat.numpy as xp

from obbtool.backends import Backend
from obbtool.backends.portable import PortableBackend
from obbtool.backends.portable.device import Device
from obbtool.core import progress


def create(threads: int) -> Backend:
    progress.announce(
        "mlu-stub: no MLU is used. The host computes in float32, with an MLU's limits."
    )
    device = Device(xp, has_float64=False, is_mlu=True)
    return PortableBackend(device, "the host, in float32; no MLU is used", threads)
