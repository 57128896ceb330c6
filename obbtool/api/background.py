"""Short work on a second thread, which the user cannot tell from work done afterwards."""

from collections.abc import Callable
from contextvars import copy_context
from threading import Thread
from typing import Generic, TypeVar

from obbtool.progress import DeferredMessages, on_thread_start

T = TypeVar("T")


class Background(Generic[T]):
    """Starts at once. It cannot be stopped, so even a failing command waits for it to end."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._remarks = DeferredMessages()
        self._failure: BaseException | None = None
        self._thread = Thread(target=copy_context().run, args=[self._run, work])
        self._thread.start()

    def result(self) -> T:
        """Only now are its notes, warnings and error passed on."""
        self._thread.join()
        if self._failure:
            raise self._failure
        self._remarks.pass_on()
        return self._value

    def _run(self, work: Callable[[], T]) -> None:
        if prepare := on_thread_start.get():
            prepare()
        try:
            with self._remarks.collecting():
                self._value = work()
        except BaseException as error:
            self._failure = error
