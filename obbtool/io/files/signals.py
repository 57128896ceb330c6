"""The signals that ask a process to stop, and steps that they must not cut in two."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

_NAMES = "SIGINT SIGTERM SIGHUP SIGQUIT SIGUSR1 SIGUSR2 SIGALRM SIGXCPU SIGBREAK"
STOPS: list[int] = [getattr(signal, name) for name in _NAMES.split() if hasattr(signal, name)]
"""What terminals, shells and job schedulers send, as far as this system has them."""


@contextmanager
def postponed() -> Iterator[None]:
    """Let those signals take effect only afterwards. Their handlers are then as they were.

    Blocking them would not do, since any other thread would receive them instead. Handlers run in
    the main thread alone, so they cannot interrupt another, which may not set them either.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    arrived: dict[int, FrameType | None] = {}
    with ExitStack() as stack:
        stack.callback(_deliver, arrived)
        for number in filter(_can_be_restored, STOPS):
            stack.callback(signal.signal, number, signal.getsignal(number))
            signal.signal(number, arrived.__setitem__)
        yield


def _can_be_restored(number: int) -> bool:
    """Python takes a handler that C code has set, such as faulthandler's, for the default."""
    from ctypes import PYFUNCTYPE, c_int, c_void_p, pythonapi

    if (handler := signal.getsignal(number)) is not signal.SIG_DFL:
        return callable(handler)
    return not PYFUNCTYPE(c_void_p, c_int)(("PyOS_getsig", pythonapi))(number)


def _deliver(arrived: dict[int, FrameType | None]) -> None:
    for number, frame in arrived.items():
        if callable(handler := signal.getsignal(number)):
            handler(number, frame)  # Raising it again would wake an event loop twice.
        else:
            signal.raise_signal(number)
