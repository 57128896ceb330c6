"""Short work on a second thread, which the user cannot tell from work done afterwards."""

from collections.abc import Callable
from threading import Thread
from typing import Generic, TypeVar

from obbtool.backends.host import reuse_freed_memory
from obbtool.progress import DeferredMessages

T = TypeVar("T")


class Background(Generic[T]):
    """Starts at once. It cannot be stopped, so even a failing command waits for it to end."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._remarks = DeferredMessages()
        self._failure: BaseException | None = None
        self._thread = Thread(target=self._run, args=[work])
        self._thread.start()

    def result(self) -> T:
        """Only now are its notes, warnings and error passed on."""
        self._thread.join()
        if self._failure:
            raise self._failure
        self._remarks.pass_on()
        return self._value

    def _run(self, work: Callable[[], T]) -> None:
        reuse_freed_memory()  # Each thread has a heap of its own.
        try:
            with self._remarks.collecting():
                self._value = work()
        except BaseException as error:
            self._failure = error
