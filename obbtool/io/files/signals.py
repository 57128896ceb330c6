"""The signals that ask a process to stop, and how to postpone them during a critical step."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

_NAMES = "SIGINT SIGTERM SIGHUP SIGQUIT SIGUSR1 SIGUSR2 SIGALRM SIGXCPU SIGBREAK"
STOPS: list[int] = [getattr(signal, name) for name in _NAMES.split() if hasattr(signal, name)]
"""The signals that terminals, shells and job schedulers send, if this system has them."""
_ALWAYS_POSTPONED = ("SIGINT", "SIGTERM", "SIGHUP")
"""The other signals are postponed only if they have a Python handler, as on the command line.

C code such as `faulthandler` may handle them. Python reports such a handler as the default one, and
so could not restore it.
"""


@contextmanager
def postpone_signals() -> Iterator[None]:
    """Hold back stop signals until the block ends, then restore their handlers and deliver them.

    Blocking the signals would not work, since another thread would receive them. Outside the main
    thread this does nothing, since only the main thread can set or run handlers.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: dict[int, FrameType | None] = {}
    with ExitStack() as stack:
        stack.callback(_deliver, received)
        for number in filter(_should_postpone, STOPS):
            stack.callback(signal.signal, number, signal.getsignal(number))
            signal.signal(number, received.__setitem__)
        yield


def _should_postpone(number: int) -> bool:
    if (handler := signal.getsignal(number)) is signal.SIG_DFL:
        return signal.Signals(number).name in _ALWAYS_POSTPONED
    return callable(handler)


def _deliver(received: dict[int, FrameType | None]) -> None:
    for number, frame in received.items():
        if callable(handler := signal.getsignal(number)):
            handler(number, frame)  # Raising the signal again would wake an event loop twice.
        else:
            signal.raise_signal(number)
