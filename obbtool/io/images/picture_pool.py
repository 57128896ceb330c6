"""Work on pictures, on all cores. Pillow and GDAL decode and encode without the GIL."""

import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from typing import TypeVar

from PIL import Image

from obbtool.io.maps import rasters

T = TypeVar("T")


@contextmanager
def in_parallel(calls: Iterable[Callable[[], T]], threads: int) -> Iterator[Iterator[T]]:
    """The results in order, with only a few calls begun ahead.

    On leaving, even by an error or a signal, those end before anything is cleared away.
    """
    pool = ThreadPoolExecutor(threads)

    def results() -> Iterator[T]:
        begun: deque[Future[T]] = deque()
        for call in calls:
            begun.append(pool.submit(copy_context().run, call))
            if len(begun) > 4 * threads:
                yield begun.popleft().result()
        yield from (future.result() for future in begun)

    with rasters.without_remarks():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        try:
            yield results()
        finally:
            pool.shutdown(cancel_futures=True)
