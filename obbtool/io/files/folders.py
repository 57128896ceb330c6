"""Choose which files of a plain folder to read, and warn about others that may hold boxes."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from obbtool.core.errors import ObbError, cli_or_python, flag_name, option, quote_list, warn
from obbtool.core.images import folder_of
from obbtool.io.files.source import InputFile, stem_of, suffix_of, without_gz
from obbtool.io.files.trees import (
    Search,
    Selection,
    Tree,
    have_duplicate_names,
    may_hold_boxes,
    without_documents,
)


class _Skipped(NamedTuple):
    """Files that were not read, described for a message."""

    what: str
    remedy: str


def folder_files(folder: Path, *choices: Collection[str]) -> list[InputFile]:
    """The files directly in a folder, sorted, for the first set of suffixes that matches any."""
    return select_files(Tree(), folder, Search(choices)).files


def select_files(tree: Tree, folder: Path, search: Search) -> Selection:
    """Select the files to read in a folder that is neither a data set nor a run."""
    if tree.is_archive and not search.recursive:
        folder = _wrapped_folder(tree, folder, search)
    names = sorted(tree.walk(folder)) if search.recursive else tree.names(folder)
    chosen, others = _choose_by_suffix(without_documents(tree, folder, names), search.choices)
    skipped = _skipped_extensions(tree, folder, names, search), _skipped_formats(others, search)
    checks_subfolders = search.recursive is None or not (chosen or search.recursive)
    inner = _skipped_subfolders(tree, folder, search) if checks_subfolders else None
    if not chosen and tree.entries(folder):
        remedy = " ".join(skip.remedy for skip in (*skipped, inner) if skip)
        raise ObbError(
            f"{folder}: there is no file with boxes ({', '.join(sorted(search.suffixes))}) "
            f"{'' if search.recursive else 'directly '}in this folder. It contains only "
            f"{quote_list(tree.entries(folder), 3)}. "
            f"{remedy or 'Pass the folder that has the boxes.'}"
        )
    if inner:
        advice = inner.remedy + _advice_to_skip_subfolders(search)
        raise ObbError(f"{folder}: this folder also has {inner.what}. {advice}")
    _warn_of_skipped(folder, *skipped)
    _check_no_gzip_duplicates(chosen, folder)

    files = tree.files([folder / name for name in chosen])
    left_out = [tree.file(folder / name) for name in others]
    parents = [folder_of(name) or "." for name in chosen]
    if len(set(parents)) < 2:
        return Selection(files, left_out=left_out)
    subfolders = {file.name: parent for file, parent in zip(files, parents, strict=True)}
    repeats = have_duplicate_names(list(map(stem_of, chosen)))
    return Selection(files, subfolders=subfolders, names_repeat=repeats, left_out=left_out)


def _wrapped_folder(tree: Tree, archive: Path, search: Search) -> Path:
    """The folder in a zip that holds its files of boxes. Most zips wrap a single folder."""
    names = without_documents(tree, archive, list(tree.walk(archive)))
    chosen, _ = _choose_by_suffix(names, search.choices)
    top, *others = sorted(archive / name for name in set(map(folder_of, chosen))) or [archive]
    if not all(other.is_relative_to(top) for other in others):
        inner = (folder.relative_to(archive).as_posix() for folder in (top, *others))
        raise ObbError(
            f"{archive}: the files in this archive are in several folders: {quote_list(inner)}. "
            f"{_remedy_for_subfolders(search, others[-1])}"
        )
    inside = {name for name in set(map(folder_of, names)) if (archive / name).is_relative_to(top)}
    outside = (name for name in names if folder_of(name) not in inside)
    if left := _files_to_mention(tree, archive, outside, search):
        remedy = f"To read such a file, pass its path, as in {archive / left[0]}."
        _warn_of_skipped(
            archive,
            _Skipped(f"{quote_list(left, 3)}, because only the folder {top} is read", remedy),
        )
    return top


def _choose_by_suffix(
    names: list[str], choices: Sequence[Collection[str]]
) -> tuple[list[str], list[str]]:
    """Return the names to read, and the other names that match the last set of suffixes.

    The names to read are those that match the first set with any match.
    """
    lower_names = [without_gz(name).lower() for name in names]
    matches = [
        [name for name, lower in zip(names, lower_names, strict=True) if lower.endswith(suffixes)]
        for suffixes in map(tuple, choices)
    ]
    chosen = next(filter(None, matches), [])
    others = sorted(set(matches[-1]) - set(chosen))
    # A folder of XML annotations often also has a few .txt lists of images.
    is_few_lists = len(chosen) < len(others) and all(suffix_of(n) == ".txt" for n in chosen)
    if is_few_lists and {suffix_of(name) for name in others} in ({".xml"}, {".gt"}):
        return others, chosen
    return chosen, others


def _check_no_gzip_duplicates(names: list[str], folder: Path) -> None:
    counts = Counter(map(without_gz, names))
    if duplicate := next((name for name, count in counts.items() if count > 1), None):
        raise ObbError(
            f"{folder}: this folder has both {duplicate} and {duplicate}.gz, so their boxes would "
            "be counted twice. Remove one of the two files."
        )


def holds_boxes(tree: Tree, folder: Path, search: Search, seen: Collection[Path] = ()) -> bool:
    """Whether a file at any depth may hold boxes. The real paths in `seen` are skipped."""
    try:
        return any(
            _files_to_mention(tree, folder, [name], search) for name in tree.walk(folder, seen)
        )
    except ObbError:  # It cannot be listed.
        return True


def _files_to_mention(tree: Tree, folder: Path, names: Iterable[str], search: Search) -> list[str]:
    """The files that may hold boxes, except those excluded by the user's choice of format."""
    names = (name for name in names if not search.excludes(suffix_of(name)))
    return [name for name in names if may_hold_boxes(tree, folder / name)]


def warn_of_other_subfolders(
    tree: Tree, folder: Path, search: Search, used: Collection[str]
) -> None:
    """Warn about subfolders that may hold boxes, when a layout reads only those in `used`."""
    _warn_of_skipped(
        folder, _skipped_subfolders(tree, folder, search.replace(offers_recursive=False), used)
    )


def _warn_of_skipped(folder: Path, *skipped: _Skipped | None) -> None:
    if sentences := [f"left out {skip.what}. {skip.remedy}" for skip in skipped if skip]:
        warn(f"{folder}: {' Also '.join(sentences)}")


def _skipped_subfolders(
    tree: Tree, folder: Path, search: Search, used: Collection[str] = ()
) -> _Skipped | None:
    """Describe the subfolders that are not in `used` but may hold boxes."""
    names = [name for name in tree.subfolders(folder) if name not in used]
    # A link to a folder that is read anyway does not count.
    seen = {tree.real_path(folder / name) for name in ("", *used)} if names else set()
    if not (left := [name for name in names if holds_boxes(tree, folder / name, search, seen)]):
        return None
    return _Skipped(
        f"the subfolder{'s' if left[1:] else ''} {quote_list(left, 3)}, with files that may hold "
        "boxes",
        _remedy_for_subfolders(search, folder / left[0]),
    )


def _remedy_for_subfolders(search: Search, example: Path) -> str:
    if not search.offers_recursive:
        return f"To read a subfolder, pass its path, as in {example}."
    recursive = option(search.prefix + "recursive", True)
    return f"Pass {recursive} to read every subfolder, or pass the path of one, as in {example}."


def _advice_to_skip_subfolders(search: Search) -> str:
    keyword = search.prefix + "recursive"
    flag = cli_or_python(command_line=f"--no-{flag_name(keyword)}", python=option(keyword, False))
    return f" To skip the subfolders, pass {flag}." if search.offers_recursive else ""


def _skipped_extensions(
    tree: Tree, folder: Path, names: list[str], search: Search
) -> _Skipped | None:
    taken = tuple(search.suffixes)
    rest = (name for name in names if not without_gz(name).lower().endswith(taken))
    if not (left := _files_to_mention(tree, folder, rest, search)):
        return None
    return _Skipped(
        f"{quote_list(left, 3)}, because files with that extension are not read from a folder",
        f"If such a file holds boxes, pass its path, as in {folder / left[0]}.",
    )


def _skipped_formats(names: list[str], search: Search) -> _Skipped | None:
    remedy = f"To choose the format, pass {option(search.prefix + 'format')}."
    return (
        _Skipped(f"{quote_list(names, 3)}, because only one format is read from a folder", remedy)
        if names
        else None
    )
