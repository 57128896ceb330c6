"""Where output goes: a stream, or a file or folder that appears complete or not at all."""

import errno
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from obbtool.core import progress
from obbtool.core.arguments import FilePath
from obbtool.core.errors import ObbError, quoted, reason, warn, worded
from obbtool.io.files.guard import check_no_input_is_lost, identity
from obbtool.io.files.source import InputFile

STDOUT = "-"
EXISTING = ("add", "replace")
"""What may become of a folder's older files: they stay beside the new ones, or they are removed."""
_DESCRIPTOR = re.compile(r"(?:/dev|/proc/\d+(?:/task/\d+)?)/fd/(\d+)")
_MAX_LINKS = 40


def is_stream(target: FilePath) -> bool:
    """Whether the target is standard output, a pipe or a device, which cannot be replaced."""
    if target == STDOUT or _descriptor(target) is not None:
        return True
    return (path := Path(target)).exists() and not path.is_file() and not path.is_dir()


def _descriptor(target: FilePath) -> int | None:
    """The file descriptor that a path such as /dev/stdout stands for, through any links."""
    path = Path(target)
    with suppress(OSError):
        for _ in range(_MAX_LINKS):
            path = Path(os.path.realpath(path.parent), path.name)
            if match := _DESCRIPTOR.fullmatch(str(path)):
                return int(match[1])
            path = path.parent / path.readlink()
    return None


def is_folder(target: FilePath) -> bool:
    """An existing folder, or a name that ends in a slash."""
    return target != STDOUT and (Path(target).is_dir() or str(target).endswith(("/", os.sep)))


def is_compressed(target: FilePath) -> bool:
    """Whether the target is a file that is written with gzip."""
    return Path(target).suffix.lower() == ".gz" and not is_folder(target)


def content_name(target: FilePath) -> Path:
    """The target without its .gz, whose name then shows the format."""
    return Path(target).with_suffix("") if is_compressed(target) else Path(target)


def format_suffix(target: FilePath) -> str:
    """The extension that shows the format.

    >>> format_suffix("boxes.CSV"), format_suffix("boxes.jsonl.gz")
    ('.csv', '.jsonl')
    """
    return content_name(target).suffix.lower()


def check_target(target: FilePath) -> None:
    """Refuse a path that is bound to fail, before any work is spent on it."""
    if target == STDOUT:
        return
    if not os.fspath(target):
        raise ObbError(
            "the output's path is empty. Name a file, a folder, or - for standard output."
        )
    if not (parent := Path(target).parent).is_dir():
        raise ObbError(f"{target}: there is no folder {parent}. Create it, or choose another path.")
    with _explained(target), suppress(FileNotFoundError):
        Path(target).stat()  # Fails for a loop of links.


def check_targets(targets: Iterable[FilePath | None], inputs: Iterable[FilePath]) -> None:
    """Check each output path, and refuse one that would overwrite an input or another output."""

    def file_at(path: FilePath) -> object:
        return identity(path) or os.path.realpath(path)

    taken = set(map(file_at, inputs))
    for target in targets:
        if target is None or is_stream(target):
            continue
        check_target(target)
        check_no_input_is_lost([target])
        if (file := file_at(target)) in taken:
            raise ObbError(f"{target} is also an input, or another output. Choose another name.")
        taken.add(file)


def check_room(target: FilePath, size: int) -> None:
    """Refuse an output of known size that the disk cannot hold."""
    import shutil

    if is_stream(target) or is_compressed(target):
        return
    if size > (free := shutil.disk_usage(Path(target).parent).free):
        remedy = worded(command_line="--pairs", python="obbtool.iou_pairs")
        raise ObbError(
            f"{target} needs {size / 1e9:,.1f} GB, but its disk has {free / 1e9:,.1f} free. Use "
            f"{remedy} to get only the boxes that overlap."
        )


def write_file(target: FilePath, pieces: Iterable[bytes]) -> None:
    """Write a file, with gzip if it ends in .gz. An old one goes only once the new is complete."""
    if is_folder(target):
        raise ObbError(f"{target} is a folder, but this output is one file. Name a file.")
    if is_compressed(target):
        pieces = _gzipped(pieces)
    if is_stream(target):
        _write_stream(target, pieces)
        return
    from obbtool.io.files.staging import move_file, staging_in

    check_no_input_is_lost([target])
    path = Path(os.path.realpath(target))
    with _writing(target), staging_in(path.parent) as staging:
        _fill(staging / path.name, pieces)
        move_file(staging / path.name, path)


def write_together(target: FilePath, data: bytes, sidecars: Mapping[str, bytes | None]) -> None:
    """Write a file and its sidecars by suffix, all or none. None removes a stale one."""
    from obbtool.io.files.staging import move_files, staging_in

    path = Path(target)
    files = {path.with_suffix(suffix): own for suffix, own in sidecars.items()} | {path: data}
    check_no_input_is_lost(files)
    with _writing(target), staging_in(path.parent) as staging:
        for file, own in files.items():
            if own is not None:
                (staging / file.name).write_bytes(own)
        move_files(staging, [file.name for file in staging.iterdir()], path.parent)
        for file in (file for file, own in files.items() if own is None):
            file.unlink(missing_ok=True)


@contextmanager
def new_folder(target: FilePath) -> Iterator[Path]:
    """Yield a staging folder, whose tree then becomes the target, which must be new or empty."""
    from obbtool.io.files import signals
    from obbtool.io.files.staging import staging_in

    folder = Path(os.path.realpath(target))
    with _explained(target), staging_in(folder if folder.exists() else folder.parent) as staging:
        yield staging
        with signals.postponed():
            if staging.parent != folder:
                staging.rename(folder)
                return
            for entry in list(staging.iterdir()):
                entry.rename(folder / entry.name)


def check_is_new(target: FilePath) -> None:
    """For `new_folder`."""
    check_target(target)
    folder = Path(target)
    if target == STDOUT or (folder.exists() and (not folder.is_dir() or any(folder.iterdir()))):
        raise ObbError(
            f"{target} is not a new or empty folder, and old files would mix with the new. Remove "
            "it, or choose another name."
        )


def write_folder(
    target: FilePath,
    files: Mapping[str, Iterable[bytes]],
    existing: str | None = None,
    is_a_run: bool = False,
    is_alike: Callable[[InputFile], bool] = lambda file: True,
) -> None:
    """Write files into a folder once all are complete."""
    with staged_folder(target, files, existing, is_a_run, is_alike) as staging:
        for name, pieces in files.items():
            _fill(staging / name, pieces)


@contextmanager
def staged_folder(
    target: FilePath,
    names: Collection[str],
    existing: str | None = None,
    is_a_run: bool = False,
    is_alike: Callable[[InputFile], bool] = lambda file: True,
) -> Iterator[Path]:
    """Yield a staging folder for the named files, which then move into the target together.

    The other arguments are those of `check_older_files`.
    """
    from obbtool.io.files.staging import move_files, staging_in

    check_target(target)
    check_names(names, Path(target))
    check_no_input_is_lost(Path(target, name) for name in names)
    folder = Path(os.path.realpath(target))
    with _writing(target):
        if folder.exists() and not folder.is_dir():
            raise ObbError(f"{target} is a file, but this output is a folder. Name a folder.")
        stale, caution = list[str](), None
        if folder.exists():
            from obbtool.io.files.staging import check_older_files

            stale, caution = check_older_files(target, names, existing, is_a_run, is_alike)
        with staging_in(folder if folder.exists() else folder.parent) as staging:
            yield staging
            move_files(staging, [*names, *stale], folder)
    if caution:
        warn(caution)


def check_names(names: Iterable[str], folder: Path) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if name.startswith(".") or not name.isprintable() or not set(name).isdisjoint("/\\:"):
            raise ObbError(
                f"{quoted(name)} cannot be a file in {folder}. Rename that image or class, or "
                "write JSON Lines."
            )
        if (twin := seen.setdefault(name.casefold(), name)) != name:
            raise ObbError(
                f"{quoted(name)} and {quoted(twin)} would be one file on a case-insensitive file "
                "system. Rename one, or write JSON Lines."
            )


def _gzipped(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """zlib's own gzip header has neither a time nor a name, so the bytes are reproducible."""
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
            _fill(Path(target), pieces, "ab")
    except BrokenPipeError:
        raise
    except OSError as error:
        if error.errno == errno.EBADF:
            raise ObbError(f"{place} is closed. Leave it open, or write to a file.") from None
        raise ObbError(f"{place}: {reason(error)}.") from None


def _is_closed(target: FilePath) -> bool:
    """If a standard stream was closed at the start, its number now belongs to some other file."""
    if target == STDOUT:
        return sys.stdout is None
    at_start = {1: sys.__stdout__, 2: sys.__stderr__}
    return _descriptor(target) in [number for number, own in at_start.items() if own is None]


def _fill(path: Path, pieces: Iterable[bytes], mode: str = "wb") -> None:
    with path.open(mode) as file:
        file.writelines(pieces)


@contextmanager
def _writing(target: FilePath) -> Iterator[None]:
    with _explained(target), progress.stage(f"Writing {target}"):
        yield


@contextmanager
def _explained(target: FilePath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ObbError(
            f"{target}: cannot write: {reason(error)}. Check the path, its permissions and the "
            "free space."
        ) from None
