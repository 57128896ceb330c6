"""Atomic output: a file or folder appears complete, or not at all."""

import os
import stat
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from obbtool import progress
from obbtool.errors import ObbError, counted, listed, quoted, warn, worded
from obbtool.files.source import FilePath

STDOUT = "-"


def is_stream(target: FilePath) -> bool:
    """Whether the target is standard output, a pipe or a device, which cannot be replaced."""
    path = Path(target)
    if target == STDOUT or (path.parts[:2] in (("/", "dev"), ("/", "proc")) and path.is_symlink()):
        return True
    return path.exists() and not path.is_file() and not path.is_dir()


def is_folder(target: FilePath) -> bool:
    """An existing folder, or a name that ends in a slash."""
    return target != STDOUT and (Path(target).is_dir() or str(target).endswith(("/", os.sep)))


def check_target(target: FilePath) -> None:
    """Refuse a path that is bound to fail, before any work is spent on it."""
    if target != STDOUT and not (parent := Path(target).parent).is_dir():
        raise ObbError(f"{target}: there is no folder {parent}. Create it, or choose another path.")


def check_targets(targets: Iterable[FilePath | None], inputs: Iterable[FilePath]) -> None:
    """Check each output path, and refuse one that would overwrite an input or another output."""
    taken = {Path(path).resolve() for path in inputs}
    for target in targets:
        if target is None or is_stream(target):
            continue
        check_target(target)
        if (path := Path(target).resolve()) in taken:
            raise ObbError(f"{target} is also an input, or another output. Choose another name.")
        taken.add(path)


def check_room(target: FilePath, size: int) -> None:
    """Refuse an output of known size that the disk cannot hold."""
    import shutil

    if not is_stream(target) and size > (free := shutil.disk_usage(Path(target).parent).free):
        remedy = worded(command_line="--pairs", python="obbtool.iou_pairs")
        raise ObbError(
            f"{target} needs {size / 1e9:,.1f} GB, but its disk has {free / 1e9:,.1f} free. Use "
            f"{remedy} to get only the boxes that overlap."
        )


def write_file(target: FilePath, pieces: Iterable[bytes]) -> None:
    """Write a file. One that exists is replaced only when the new one is complete."""
    if target == STDOUT:
        sys.stdout.buffer.writelines(pieces)
        sys.stdout.buffer.flush()
        return
    if is_folder(target):
        raise ObbError(f"{target} is a folder, but this output is one file. Name a file.")
    with _explained(target):
        if is_stream(target):
            _fill(Path(target), pieces, "ab")
            return
        path = Path(target).resolve()
        with _staging(path.parent, target) as staging:
            _fill(staging / path.name, pieces)
            _put_in_place([staging / path.name], path.parent)


def write_folder(target: FilePath, files: Mapping[str, Iterable[bytes]]) -> None:
    """Write files into a folder once all are complete. Other files in it stay as they are."""
    with staged_folder(target, files) as fresh:
        for name, pieces in files.items():
            _fill(fresh / name, pieces)


@contextmanager
def staged_folder(target: FilePath, names: Collection[str]) -> Iterator[Path]:
    """Yield a staging folder for the named files, which then move into the target together."""
    import shutil

    folder = Path(target)
    check_names(names, folder)
    with _explained(target):
        if folder.exists() and not folder.is_dir():
            raise ObbError(f"{target} is a file, but this output is a folder. Name a folder.")
        with _staging(folder if folder.exists() else folder.parent, target) as staging:
            (fresh := staging / "files").mkdir()
            yield fresh
            if not folder.exists():
                for leftover in fresh.glob(".*"):  # Left by a writer that was killed.
                    shutil.rmtree(leftover)
                fresh.rename(folder)
                return
            _put_in_place([fresh / name for name in names], folder)
        suffixes = {Path(name).suffix for name in names} or {".txt"}
        older = [p.name for p in folder.iterdir() if p.suffix in suffixes and p.name not in names]
    if older:
        warn(
            f"{target} also holds {counted(len(older), 'older file')}, which will be read along "
            f"with the new ones: {listed(sorted(older))}."
        )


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


def _fill(path: Path, pieces: Iterable[bytes], mode: str = "wb") -> None:
    with path.open(mode) as file:
        file.writelines(pieces)


def _put_in_place(staged: list[Path], folder: Path) -> None:
    for path in staged:
        if (old := folder / path.name).is_dir():
            raise ObbError(f"{old} is a folder, but a file must go there. Move it away.")
        if old.exists():
            path.chmod(stat.S_IMODE(old.stat().st_mode))
    for path in staged:
        path.replace(folder / path.name)


@contextmanager
def _staging(parent: Path, target: FilePath) -> Iterator[Path]:
    """A hidden folder on the target's own file system, from which a rename is atomic."""
    from tempfile import TemporaryDirectory

    with (
        progress.stage(f"Writing {target}"),
        TemporaryDirectory(prefix=".obbtool-", dir=parent, ignore_cleanup_errors=True) as staging,
    ):
        yield Path(staging)


@contextmanager
def _explained(target: FilePath) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ObbError(
            f"{target}: cannot write: {error.strerror}. Check the path, its permissions and the "
            "free space."
        ) from None
