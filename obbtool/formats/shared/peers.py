"""The other files of an input, which can settle what one file alone leaves open."""

from collections.abc import Callable, Sequence

from obbtool.files.source import InputFile


class Peers:
    def __init__(self, files: Sequence[InputFile] = ()) -> None:
        self._files = files if files[1:] else ()
        self._answers: dict[object, bool] = {}

    def any(self, shows: Callable[[list[str]], bool]) -> bool:
        """Whether the first lines of any file show something. They are read only when asked."""
        if self._files and shows not in self._answers:
            self._answers[shows] = any(shows(_first_lines(file)) for file in self._files)
        return self._answers.get(shows, False)


def _first_lines(file: InputFile) -> list[str]:
    lines = [line for line in file.head.decode(errors="replace").splitlines() if line.strip()]
    is_cut = len(file.head) >= 1 << 16
    file.release()
    return lines[:-1] if is_cut else lines
