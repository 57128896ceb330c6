"""Which of a folder's files to read, and a word on the others that may hold boxes."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from obbtool.core.errors import ObbError, flag_name, listed, option, warn, worded
from obbtool.core.images import folder_of
from obbtool.io.files.source import InputFile, stem_of, suffix_of, without_gz
from obbtool.io.files.trees import (
    Search,
    Selection,
    Tree,
    do_repeat,
    may_hold_boxes,
    without_documents,
)


class _Skipped(NamedTuple):
    what: str
    remedy: str


def folder_files(folder: Path, *choices: Collection[str]) -> list[InputFile]:
    """A folder's own files, sorted by name, for the first set of suffixes that matches any."""
    return select(Tree(), folder, Search(choices)).files


def select(tree: Tree, folder: Path, search: Search) -> Selection:
    """The files to read in a plain folder. Whatever else may hold boxes is named."""
    if tree.is_archive and not search.recursive:
        folder = _unwrapped(tree, folder, search)
    names = sorted(tree.walk(folder)) if search.recursive else tree.names(folder)
    chosen, others = _by_preference(without_documents(tree, folder, names), search.choices)
    skips = [_skipped_extensions(tree, folder, names, search), _skipped_formats(others, search)]
    is_asked = search.recursive is None or not (chosen or search.recursive)
    inner = _skipped_subfolders(tree, folder, search) if is_asked else None
    if not chosen and tree.entries(folder):
        remedy = " ".join(skip.remedy for skip in (*skips, inner) if skip)
        raise ObbError(
            f"{folder}: no file of boxes ({', '.join(sorted(search.suffixes))}) lies "
            f"{'' if search.recursive else 'directly '}in it, only "
            f"{listed(tree.entries(folder), 3)}. {remedy or 'Name the folder that holds them.'}"
        )
    if inner:
        raise ObbError(f"{folder}: it also has {inner.what}. {inner.remedy}{_leave_out(search)}")
    _warn_of(folder, *skips)
    _refuse_twins(chosen, folder)

    files = tree.files([folder / name for name in chosen])
    left_out = [tree.file(folder / name) for name in others]
    homes = [folder_of(name) or "." for name in chosen]
    if len(set(homes)) < 2:
        return Selection(files, left_out=left_out)
    subfolders = {file.name: home for file, home in zip(files, homes, strict=True)}
    repeats = do_repeat(list(map(stem_of, chosen)))
    return Selection(files, subfolders=subfolders, names_repeat=repeats, left_out=left_out)


def _unwrapped(tree: Tree, archive: Path, search: Search) -> Path:
    """The folder that a zip's files are in, since most zips wrap one."""
    names = without_documents(tree, archive, list(tree.walk(archive)))
    chosen, _ = _by_preference(names, search.choices)
    top, *others = sorted(archive / home for home in set(map(folder_of, chosen))) or [archive]
    if not all(other.is_relative_to(top) for other in others):
        inner = (folder.relative_to(archive).as_posix() for folder in (top, *others))
        raise ObbError(
            f"{archive}: its files lie in several folders: {listed(inner)}. "
            f"{_remedy_for_subfolders(search, others[-1])}"
        )
    homes = {home for home in set(map(folder_of, names)) if (archive / home).is_relative_to(top)}
    outside = (name for name in names if folder_of(name) not in homes)
    if left := _worth_naming(tree, archive, outside, search):
        remedy = f"To read such a file, name it, as in {archive / left[0]}."
        _warn_of(archive, _Skipped(f"{listed(left, 3)}, outside {top}", remedy))
    return top


def _by_preference(
    names: list[str], choices: Sequence[Collection[str]]
) -> tuple[list[str], list[str]]:
    """The names that the first choice with any matches, and the rest of the last choice's."""
    plain = [without_gz(name).lower() for name in names]
    tiers = [
        [name for name, own in zip(names, plain, strict=True) if own.endswith(suffixes)]
        for suffixes in map(tuple, choices)
    ]
    chosen = next(filter(None, tiers), [])
    others = sorted(set(tiers[-1]) - set(chosen))
    # A folder of XML annotations often also has a few .txt lists of images.
    is_few_lists = len(chosen) < len(others) and all(suffix_of(n) == ".txt" for n in chosen)
    if is_few_lists and {suffix_of(name) for name in others} in ({".xml"}, {".gt"}):
        return others, chosen
    return chosen, others


def _refuse_twins(names: list[str], folder: Path) -> None:
    if twins := [name for name, count in Counter(map(without_gz, names)).items() if count > 1]:
        raise ObbError(
            f"{folder}: it has both {twins[0]} and {twins[0]}.gz, whose boxes would count twice. "
            "Remove one."
        )


def holds_boxes(tree: Tree, folder: Path, search: Search, seen: Collection[Path] = ()) -> bool:
    """Whether any file at any depth may, outside the real paths `seen`."""
    try:
        return any(_worth_naming(tree, folder, [name], search) for name in tree.walk(folder, seen))
    except ObbError:  # It cannot be listed.
        return True


def _worth_naming(tree: Tree, folder: Path, names: Iterable[str], search: Search) -> list[str]:
    """Those that may hold boxes, and that the user did not rule out by choosing a format."""
    names = (name for name in names if not search.rules_out(suffix_of(name)))
    return [name for name in names if may_hold_boxes(tree, folder / name)]


def warn_of_other_subfolders(
    tree: Tree, folder: Path, search: Search, used: Collection[str]
) -> None:
    """For a layout that reads only the subfolders `used`, recursive or not."""
    _warn_of(
        folder, _skipped_subfolders(tree, folder, search.replace(offers_recursive=False), used)
    )


def _warn_of(folder: Path, *skips: _Skipped | None) -> None:
    if sentences := [f"left out {skip.what}. {skip.remedy}" for skip in skips if skip]:
        warn(f"{folder}: {' Also '.join(sentences)}")


def _skipped_subfolders(
    tree: Tree, folder: Path, search: Search, used: Collection[str] = ()
) -> _Skipped | None:
    """Those that are not `used` and may hold boxes."""
    names = [name for name in tree.subfolders(folder) if name not in used]
    # A link to a folder that is read anyway leaves nothing out.
    seen = {tree.real(folder / name) for name in ("", *used)} if names else set()
    if not (left := [name for name in names if holds_boxes(tree, folder / name, search, seen)]):
        return None
    return _Skipped(
        f"the subfolder{'s' if left[1:] else ''} {listed(left, 3)}, with files that may hold boxes",
        _remedy_for_subfolders(search, folder / left[0]),
    )


def _remedy_for_subfolders(search: Search, example: Path) -> str:
    if not search.offers_recursive:
        return f"To read one, name it, as in {example}."
    everything = option(search.prefix + "recursive", True)
    return f"Pass {everything} to read every subfolder, or name one, as in {example}."


def _leave_out(search: Search) -> str:
    keyword = search.prefix + "recursive"
    flag = worded(command_line=f"--no-{flag_name(keyword)}", python=option(keyword, False))
    return f" To read only the folder's own files, pass {flag}." if search.offers_recursive else ""


def _skipped_extensions(
    tree: Tree, folder: Path, names: list[str], search: Search
) -> _Skipped | None:
    taken = tuple(search.suffixes)
    rest = (name for name in names if not without_gz(name).lower().endswith(taken))
    if not (left := _worth_naming(tree, folder, rest, search)):
        return None
    return _Skipped(
        f"{listed(left, 3)}, whose extension is not read from a folder",
        f"If there are boxes in such a file, name it as an input, as in {folder / left[0]}.",
    )


def _skipped_formats(names: list[str], search: Search) -> _Skipped | None:
    remedy = f"To read that instead, pass {option(search.prefix + 'format')}."
    return _Skipped(f"{listed(names, 3)}, for being in another format", remedy) if names else None
