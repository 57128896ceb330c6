"""Make files in a hidden staging folder, then move all of them into place, or none.

This also decides what happens to the files that an output folder already holds.
"""

import os
import shutil
import stat
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from obbtool.core.arguments import FilePath
from obbtool.core.errors import ObbError, describe_os_error, option, plural, quote_list
from obbtool.io.files.guard import check_no_input_is_lost, replaced_inputs, suspend_guard
from obbtool.io.files.signals import postpone_signals
from obbtool.io.files.source import InputFile, suffix_of
from obbtool.io.files.trees import Tree, is_prose, without_documents

_LOCK = ".obbtool-lock"
_POLL_SECONDS = 0.05


@contextmanager
def staging_folder(parent: Path) -> Iterator[Path]:
    """Yield a hidden folder in `parent`. Renaming within one file system is atomic."""
    # The name is chosen first, so that the folder is removed even if a signal follows mkdir.
    staging = _new_hidden_path(parent)
    try:
        staging.mkdir()
        yield staging
    finally:
        _remove(staging)


def move_file(staged: Path, target: Path) -> None:
    _copy_permissions(target, staged)
    staged.replace(target)


def move_files(staging: Path, names: Collection[str], folder: Path) -> None:
    """Move the named files from `staging` into `folder`, which is created if needed.

    A name that is not in `staging` is removed from `folder`.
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
        with postpone_signals(), _try_lock(folder) as has_lock:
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
        _copy_permissions(folder / name, staging / name)
    (backup := _new_hidden_path(folder)).mkdir()
    started = []
    try:
        for name in names:
            started.append(name)
            _back_up(folder / name, backup / name)
            if name in new:
                (staging / name).replace(folder / name)
            else:
                (folder / name).unlink(missing_ok=True)
    except BaseException:
        _roll_back(started, staging, backup, folder)
        _remove(backup)
        raise
    _remove(backup)


def _back_up(old: Path, copy: Path) -> None:
    """Back up with a hard link if possible, so that a reader never finds the file missing."""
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
            f"{folder}: writing failed, and {plural(len(failures), 'file')} could not be restored: "
            f"{describe_os_error(failures[0])}. The old files are in {backup}. Move them back, or "
            "run the command again."
        )


def _copy_permissions(old: Path, new: Path) -> None:
    if old.is_dir():
        raise ObbError(f"{old} is a folder, but a file must be written there. Move or rename it.")
    if old.exists():
        new.chmod(stat.S_IMODE(old.stat().st_mode))


@contextmanager
def _try_lock(folder: Path) -> Iterator[bool]:
    """Try to lock the folder, and yield whether that worked. A crash releases the lock."""
    if sys.platform == "win32":
        yield True
        return
    import fcntl

    # Lock a file, since the caller may have locked the folder: `flock out obbtool ... -o out`.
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


def _new_hidden_path(parent: Path) -> Path:
    return parent / f".obbtool-{os.urandom(8).hex()}"


def _remove(folder: Path) -> None:
    try:
        shutil.rmtree(folder, ignore_errors=True)
    finally:
        shutil.rmtree(folder, ignore_errors=True)  # A signal may interrupt the first call.


def check_older_files(
    folder: FilePath,
    names: Collection[str],
    existing: str | None,
    is_a_run: bool,
    has_output_format: Callable[[InputFile], bool],
) -> tuple[list[str], str | None]:
    """Return the older files to remove when `names` are written, and a warning about any that stay.

    `existing` is the user's choice: "add", "replace" or None. With None, older files are an error
    if `is_a_run` is set, since two runs of a detector must not be scored as one. A file
    is removed only if `has_output_format` is true of it.
    """
    if existing == "add":
        _check_nothing_is_overwritten(folder, names)
        return [], None
    if not (older := _older_files(Path(os.path.realpath(folder)), names)):
        return [], None
    for path in replaced_inputs(Path(folder, name) for name in older):
        raise ObbError(
            f"{path} is an input, but it is in the output folder, where it would later be read "
            "together with the new files. Choose another output folder."
        )
    if existing:
        _check_can_be_removed([Path(folder, name) for name in older], has_output_format)
        return older, None
    message = (
        f"{folder} also holds {plural(len(older), 'older file')}, which would later be read "
        f"together with the new files: {quote_list(older)}."
    )
    if is_a_run:
        raise ObbError(
            f"{message} Pass {option('existing', 'replace')} to remove the older files, or "
            f"{option('existing', 'add')} to keep them."
        )
    return [], message


def _older_files(folder: Path, names: Collection[str]) -> list[str]:
    """The folder's other files with the same extensions, except notes and class lists."""
    tree, suffixes, new = Tree(), set(map(suffix_of, names)) or {".txt"}, set(names)
    others = [
        name for name in tree.names(folder) if suffix_of(name) in suffixes and name not in new
    ]
    with suspend_guard():
        others = without_documents(tree, folder, others)
        return [name for name in others if not is_prose(tree.file(folder / name))]


def _check_nothing_is_overwritten(folder: FilePath, names: Collection[str]) -> None:
    for path in (Path(folder, name) for name in names):
        if path.is_file() and path.stat().st_size:
            raise ObbError(
                f"{path} exists, and would be overwritten. To combine two runs, pass both "
                "as inputs, and write to another folder."
            )


def _check_can_be_removed(
    paths: list[Path], has_output_format: Callable[[InputFile], bool]
) -> None:
    check_no_input_is_lost(paths)
    with suspend_guard():
        for file in map(InputFile, paths):
            if file.head and not has_output_format(file):
                raise ObbError(
                    f"{file.name} is not in the output format, so it may not be an older output "
                    "and is not removed. Move this file, or choose another output folder."
                )
