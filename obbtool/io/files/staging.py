"""Files are made in a hidden folder, and then moved into place: all of them, or none."""

import os
import shutil
import stat
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from obbtool.core.arguments import FilePath
from obbtool.core.errors import ObbError, counted, listed, option, reason
from obbtool.io.files import signals
from obbtool.io.files.guard import check_no_input_is_lost, replaced_inputs, unguarded
from obbtool.io.files.source import InputFile, suffix_of
from obbtool.io.files.trees import Tree, is_prose, without_documents

# JOINED from io.files.older_files: What becomes of a folder's older files, which would be read
# along with those being written.


def check_older_files(
    folder: FilePath,
    names: Collection[str],
    existing: str | None,
    is_a_run: bool,
    is_alike: Callable[[InputFile], bool],
) -> tuple[list[str], str | None]:
    """The files to remove when `names` are written, and a warning about any that stay.

    Unless `existing` decides, older files stop a run of detections, since two runs must not be
    scored as one. Only a file that `is_alike` is ever removed.
    """
    if existing == "add":
        _check_nothing_is_overwritten(folder, names)
        return [], None
    if not (older := _older_files(Path(os.path.realpath(folder)), names)):
        return [], None
    for path in replaced_inputs(Path(folder, name) for name in older):
        raise ObbError(
            f"{path} is an input, and would be read along with the output. Choose another folder."
        )
    if existing:
        _check_can_be_removed([Path(folder, name) for name in older], is_alike)
        return older, None
    fault = (
        f"{folder} also holds {counted(len(older), 'older file')}, which would be read along with "
        f"the new ones: {listed(older)}."
    )
    if is_a_run:
        raise ObbError(
            f"{fault} Pass {option('existing', 'replace')} to remove them, or "
            f"{option('existing', 'add')} to keep them."
        )
    return [], fault


def _older_files(folder: Path, names: Collection[str]) -> list[str]:
    """The folder's other files of the same kinds, apart from notes and lists of classes."""
    tree, suffixes, new = Tree(), set(map(suffix_of, names)) or {".txt"}, set(names)
    others = [
        name for name in tree.names(folder) if suffix_of(name) in suffixes and name not in new
    ]
    with unguarded():
        others = without_documents(tree, folder, others)
        return [name for name in others if not is_prose(tree.file(folder / name))]


def _check_nothing_is_overwritten(folder: FilePath, names: Collection[str]) -> None:
    for path in (Path(folder, name) for name in names):
        if path.is_file() and path.stat().st_size:
            raise ObbError(
                f"{path} exists, and adding to the folder would replace it. To join two runs, name "
                "both as inputs, and write to another folder."
            )


def _check_can_be_removed(paths: list[Path], is_alike: Callable[[InputFile], bool]) -> None:
    check_no_input_is_lost(paths)
    with unguarded():
        for file in map(InputFile, paths):
            if file.head and not is_alike(file):
                raise ObbError(
                    f"{file.name} is not in the format that is written, so it is not removed. Move "
                    "it, or choose another folder."
                )


# JOINED from io.files.staging: Files are made in a hidden folder, and then moved into place: all
# of them, or none.


_LOCK = ".obbtool-lock"
_POLL_SECONDS = 0.05


@contextmanager
def staging_in(parent: Path) -> Iterator[Path]:
    """A hidden folder on the target's own file system, from which a rename is atomic."""
    staging = _hidden_in(parent)  # Named first, so that no signal finds it made but unknown.
    try:
        staging.mkdir()
        yield staging
    finally:
        _remove(staging)


def move_file(staged: Path, target: Path) -> None:
    _keep_mode(target, staged)
    staged.replace(target)


def move_files(staging: Path, names: Collection[str], folder: Path) -> None:
    """Move the named files into a folder, or the whole staging folder if there is none yet.

    A name that the staging folder lacks is removed from the folder.
    """
    if not folder.exists():
        for leftover in staging.glob(".*"):  # Left by a worker that was killed.
            shutil.rmtree(leftover)
        try:
            staging.rename(folder)
            return
        except OSError:
            if not folder.is_dir():  # Otherwise another run has just made it.
                raise
    while True:
        with signals.postponed(), _locking(folder) as has_lock:
            if has_lock:
                try:
                    _replace_all(staging, names, folder)
                finally:
                    _remove(staging)  # A postponed signal may end the process without unwinding.
                return
        time.sleep(_POLL_SECONDS)


def _replace_all(staging: Path, names: Collection[str], folder: Path) -> None:
    new = {name for name in names if (staging / name).exists()}
    for name in new:
        _keep_mode(folder / name, staging / name)
    (backup := _hidden_in(folder)).mkdir()
    begun = []
    try:
        for name in names:
            begun.append(name)
            _back_up(folder / name, backup / name)
            if name in new:
                (staging / name).replace(folder / name)
            else:
                (folder / name).unlink(missing_ok=True)
    except BaseException:
        _roll_back(begun, staging, backup, folder)
        _remove(backup)
        raise
    _remove(backup)


def _back_up(old: Path, copy: Path) -> None:
    """As a hard link where that can be had, so that a reader never finds the file missing."""
    try:
        os.link(old, copy, follow_symlinks=False)
    except (OSError, NotImplementedError):
        with suppress(FileNotFoundError):
            old.rename(copy)


def _roll_back(names: Collection[str], staging: Path, backup: Path, folder: Path) -> None:
    failures = []
    for name in names:
        has_moved = not (staging / name).exists()
        try:
            if not os.path.lexists(backup / name):
                if has_moved:
                    (folder / name).unlink()
            elif has_moved or not os.path.lexists(folder / name):
                (backup / name).replace(folder / name)
        except OSError as error:
            failures.append(error)
    if failures:
        raise ObbError(
            f"{folder}: writing failed, and {counted(len(failures), 'file')} could not be put "
            f"back: {reason(failures[0])}. Any old ones are in {backup}. Move them back, or run "
            "this again."
        )


def _keep_mode(old: Path, new: Path) -> None:
    if old.is_dir():
        raise ObbError(f"{old} is a folder, but a file must go there. Move it away.")
    if old.exists():
        new.chmod(stat.S_IMODE(old.stat().st_mode))


@contextmanager
def _locking(folder: Path) -> Iterator[bool]:
    """Try for the folder's lock, and yield whether it was free. It ends with its process."""
    if sys.platform == "win32":
        yield True
        return
    import fcntl

    # Not on the folder itself, which the caller may hold, as in `flock out obbtool ... -o out`.
    with (path := folder / _LOCK).open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            has_lock = os.path.samestat(os.fstat(lock.fileno()), path.stat())
        except (BlockingIOError, FileNotFoundError):  # Held, or removed by its last holder.
            has_lock = False
        except OSError:  # Some network file systems have no locks.
            has_lock = True
        try:
            yield has_lock
        finally:
            if has_lock:
                path.unlink(missing_ok=True)


def _hidden_in(parent: Path) -> Path:
    return parent / f".obbtool-{os.urandom(8).hex()}"


def _remove(folder: Path) -> None:
    try:
        shutil.rmtree(folder, ignore_errors=True)
    finally:
        shutil.rmtree(folder, ignore_errors=True)  # A signal may have cut the first short.
