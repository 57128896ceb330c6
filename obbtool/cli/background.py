"""Short work on a second thread, which the user cannot tell from work done afterwards."""

from collections.abc import Callable
from threading import Thread
from typing import Generic, TypeVar

from obbtool import progress
from obbtool.backends.host import reuse_freed_memory
from obbtool.errors import collected_warnings, warn

T = TypeVar("T")


class Background(progress.Listener, Generic[T]):
    """Starts at once. It cannot be stopped, so even a failing command waits for it to end."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._notes: list[str] = []
        self._failure: BaseException | None = None
        self._thread = Thread(target=self._run, args=[work])
        self._thread.start()

    def result(self) -> T:
        """Only now are its notes, warnings and error passed on."""
        self._thread.join()
        if self._failure:
            raise self._failure
        for note in self._notes:
            progress.note(note)
        for caution in self._cautions:
            warn(caution)
        return self._value

    def noted(self, text: str) -> None:
        self._notes.append(text)

    def _run(self, work: Callable[[], T]) -> None:
        reuse_freed_memory()  # Each thread has a heap of its own.
        progress.listener.set(self)
        try:
            with collected_warnings() as self._cautions:
                self._value = work()
        except BaseException as error:
            self._failure = error
