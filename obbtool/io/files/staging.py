"""Files are made in a hidden folder, and then moved into place: all of them, or none."""

import os
import shutil
import stat
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from obbtool.core.errors import ObbError, counted, reason
from obbtool.io.files import signals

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
