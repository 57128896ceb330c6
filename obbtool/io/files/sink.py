"""Write output to a stream, or to a file or folder that appears complete or not at all."""

import errno
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from obbtool.core import progress
from obbtool.core.arguments import FilePath
from obbtool.core.errors import ObbError, cli_or_python, describe_os_error, quote, warn
from obbtool.io.files.guard import check_no_input_is_lost, file_id
from obbtool.io.files.source import InputFile

STDOUT = "-"
EXISTING = ("add", "replace")
"""What to do with files already in an output folder: keep them, or remove them."""
_DESCRIPTOR = re.compile(r"(?:/dev|/proc/\d+(?:/task/\d+)?)/fd/(\d+)")
_MAX_LINKS = 40


def write_file(target: FilePath, pieces: Iterable[bytes]) -> None:
    """Write a file, with gzip if it ends in ".gz". An old file stays until the new one is whole."""
    if is_folder(target):
        raise ObbError(
            f"{target} is a folder, but this output is one file. Give the path of a file."
        )
    if is_compressed(target):
        pieces = _compress(pieces)
    if is_stream(target):
        _write_stream(target, pieces)
        return
    from obbtool.io.files.staging import move_file, staging_folder

    check_no_input_is_lost([target])
    path = Path(os.path.realpath(target))
    with _report_writing(target), staging_folder(path.parent) as staging:
        _write_pieces(staging / path.name, pieces)
        move_file(staging / path.name, path)


def write_together(target: FilePath, data: bytes, sidecars: Mapping[str, bytes | None]) -> None:
    """Write a file and its sidecar files: all of them, or none.

    `sidecars` gives the content for each suffix. None removes an old file with that suffix.
    """
    from obbtool.io.files.staging import move_files, staging_folder

    path = Path(target)
    files = {path.with_suffix(suffix): content for suffix, content in sidecars.items()}
    files[path] = data
    check_no_input_is_lost(files)
    with _report_writing(target), staging_folder(path.parent) as staging:
        for file, content in files.items():
            if content is not None:
                (staging / file.name).write_bytes(content)
        move_files(staging, [file.name for file in staging.iterdir()], path.parent)
        for file in (file for file, content in files.items() if content is None):
            file.unlink(missing_ok=True)


def write_folder(
    target: FilePath,
    files: Mapping[str, Iterable[bytes]],
    existing: str | None = None,
    is_a_run: bool = False,
    has_output_format: Callable[[InputFile], bool] = lambda file: True,
) -> None:
    """Write files into a folder: all of them, or none."""
    with staged_folder(target, files, existing, is_a_run, has_output_format) as staging:
        for name, pieces in files.items():
            _write_pieces(staging / name, pieces)


@contextmanager
def staged_folder(
    target: FilePath,
    names: Collection[str],
    existing: str | None = None,
    is_a_run: bool = False,
    has_output_format: Callable[[InputFile], bool] = lambda file: True,
) -> Iterator[Path]:
    """Yield a staging folder for the named files, which then move into the target together.

    `staging.check_older_files` explains the other arguments.
    """
    from obbtool.io.files.staging import check_older_files, move_files, staging_folder

    check_target(target)
    check_names(names, Path(target))
    check_no_input_is_lost(Path(target, name) for name in names)
    folder = Path(os.path.realpath(target))
    with _report_writing(target):
        if folder.exists() and not folder.is_dir():
            raise ObbError(
                f"{target} is a file, but this output is a folder. Give the path of a folder."
            )
        stale, warning = list[str](), None
        if folder.exists():
            stale, warning = check_older_files(target, names, existing, is_a_run, has_output_format)
        with staging_folder(folder if folder.exists() else folder.parent) as staging:
            yield staging
            move_files(staging, [*names, *stale], folder)
    if warning:
        warn(warning)


@contextmanager
def new_folder(target: FilePath) -> Iterator[Path]:
    """Yield a staging folder to fill, then move its content to a new or empty target folder."""
    from obbtool.io.files.signals import postpone_signals
    from obbtool.io.files.staging import staging_folder

    folder = Path(os.path.realpath(target))
    parent = folder if folder.exists() else folder.parent
    with _explain_errors(target), staging_folder(parent) as staging:
        yield staging
        with postpone_signals():
            if staging.parent != folder:
                staging.rename(folder)
                return
            for entry in list(staging.iterdir()):
                entry.rename(folder / entry.name)


def is_stream(target: FilePath) -> bool:
    """Whether the target is standard output, a pipe or a device, which cannot be replaced."""
    if target == STDOUT or _descriptor(target) is not None:
        return True
    return (path := Path(target)).exists() and not path.is_file() and not path.is_dir()


def is_folder(target: FilePath) -> bool:
    """Whether the target is an existing folder, or a name that ends in a slash."""
    return target != STDOUT and (Path(target).is_dir() or str(target).endswith(("/", os.sep)))


def is_compressed(target: FilePath) -> bool:
    """Whether the target is a file that is written with gzip."""
    return Path(target).suffix.lower() == ".gz" and not is_folder(target)


def content_name(target: FilePath) -> Path:
    """The target without a final ".gz"."""
    return Path(target).with_suffix("") if is_compressed(target) else Path(target)


def format_suffix(target: FilePath) -> str:
    """The extension that chooses the output format, in lower case.

    >>> format_suffix("boxes.CSV"), format_suffix("boxes.jsonl.gz")
    ('.csv', '.jsonl')
    """
    return content_name(target).suffix.lower()


def check_target(target: FilePath) -> None:
    """Raise an error if the path cannot be written. Call this before doing the work."""
    if target == STDOUT:
        return
    if not os.fspath(target):
        raise ObbError(
            "the output path is empty. Give the path of a file or a folder, or '-' for standard "
            "output."
        )
    if not (parent := Path(target).parent).is_dir():
        raise ObbError(f"{target}: there is no folder {parent}. Create it, or choose another path.")
    with _explain_errors(target), suppress(FileNotFoundError):
        Path(target).stat()  # Fails for a loop of links.


def check_targets(targets: Iterable[FilePath | None], inputs: Iterable[FilePath]) -> None:
    """Check each output path, and refuse one that would overwrite an input or another output."""

    def identify(path: FilePath) -> object:
        return file_id(path) or os.path.realpath(path)

    taken = set(map(identify, inputs))
    for target in targets:
        if target is None or is_stream(target):
            continue
        check_target(target)
        check_no_input_is_lost([target])
        if (file := identify(target)) in taken:
            raise ObbError(
                f"{target} is already used as an input or as another output. Choose another name "
                "for this output."
            )
        taken.add(file)


def check_is_new(target: FilePath) -> None:
    """Raise an error unless the target is an empty folder, or does not exist yet."""
    check_target(target)
    folder = Path(target)
    if target == STDOUT or (folder.exists() and (not folder.is_dir() or any(folder.iterdir()))):
        raise ObbError(
            f"{target} is not a new or empty folder, so old files would mix with the new ones. "
            "Remove it, or choose another name."
        )


def check_names(names: Iterable[str], folder: Path) -> None:
    """Raise an error unless every name is a valid, distinct file name on all systems."""
    seen: dict[str, str] = {}
    for name in names:
        if name.startswith(".") or not name.isprintable() or not set(name).isdisjoint("/\\:"):
            raise ObbError(
                f"{quote(name)} cannot be used as a file name in {folder}. Rename the image or "
                "class that gives the file this name, or write JSON Lines."
            )
        if (other := seen.setdefault(name.casefold(), name)) != name:
            raise ObbError(
                f"{quote(name)} and {quote(other)} would be the same file on a case-insensitive "
                "file system. Rename one of these images or classes, or write JSON Lines."
            )


def check_room(target: FilePath, size: int) -> None:
    """Raise an error if the disk has no room for an overlap matrix of `size` bytes."""
    import shutil

    if is_stream(target) or is_compressed(target):
        return
    if size > (free := shutil.disk_usage(Path(target).parent).free):
        remedy = cli_or_python(command_line="--pairs", python="obbtool.iou_pairs")
        raise ObbError(
            f"{target} needs {size / 1e9:,.1f} GB, but its disk has {free / 1e9:,.1f} GB free. Use "
            f"{remedy} to get only the pairs of boxes that overlap."
        )


def _descriptor(target: FilePath) -> int | None:
    """The file descriptor that a path such as /dev/stdout stands for, following links."""
    path = Path(target)
    with suppress(OSError):
        for _ in range(_MAX_LINKS):
            path = Path(os.path.realpath(path.parent), path.name)
            if match := _DESCRIPTOR.fullmatch(str(path)):
                return int(match[1])
            path = path.parent / path.readlink()
    return None


def _compress(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Compress with gzip. zlib writes no time or name in the header, so output is reproducible."""
    import zlib

    compressor = zlib.compressobj(wbits=16 + zlib.MAX_WBITS)
    yield from map(compressor.compress, pieces)
    yield compressor.flush()


def _write_stream(target: FilePath, pieces: Iterable[bytes]) -> None:
    place = "standard output" if target == STDOUT else target
    try:
        if _is_closed(target):
            raise OSError(errno.EBADF, "closed")
        if target == STDOUT:
            sys.stdout.buffer.writelines(pieces)
            sys.stdout.buffer.flush()
        else:
            _write_pieces(Path(target), pieces, "ab")
    except BrokenPipeError:
        raise
    except OSError as error:
        if error.errno == errno.EBADF:
            raise ObbError(
                f"{place} is closed, so the output cannot be written. Run the command without "
                "closing it, or write to a file."
            ) from None
        raise ObbError(f"{place}: {describe_os_error(error)}.") from None


def _is_closed(target: FilePath) -> bool:
    """Whether the target is a standard stream that was closed when the process started.

    Its descriptor may now belong to another file, which must not be written to.
    """
    if target == STDOUT:
        return sys.stdout is None
    at_start = {1: sys.__stdout__, 2: sys.__stderr__}
    return _descriptor(target) in [number for number, stream in at_start.items() if stream is None]


def _write_pieces(path: Path, pieces: Iterable[bytes], mode: str = "wb") -> None:
    with path.open(mode) as file:
        file.writelines(pieces)


@contextmanager
def _report_writing(target: FilePath) -> Iterator[None]:
    with _explain_errors(target), progress.stage(f"Writing {target}"):
        yield


@contextmanager
def _explain_errors(target: FilePath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ObbError(
            f"{target}: cannot write: {describe_os_error(error)}. Check the path, its permissions "
            "and the free space."
        ) from None
