"""Which of a folder's files to read, and a word on the others that may hold boxes."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from obbtool.errors import ObbError, listed, option, warn
from obbtool.files.bystanders import may_hold_boxes, without_documents
from obbtool.files.selection import Search, Selection, do_repeat
from obbtool.files.source import InputFile, stem_of, suffix_of, without_gz
from obbtool.files.trees import Tree
from obbtool.image_names import folder_of


def folder_files(folder: Path, *choices: Collection[str]) -> list[InputFile]:
    """A folder's own files, sorted by name, for the first set of suffixes that matches any."""
    return select(Tree(), folder, Search(choices)).files


def select(tree: Tree, folder: Path, search: Search) -> Selection:
    """The files to read in a plain folder. One warning names whatever else may hold boxes."""
    if tree.is_archive and not search.recursive:
        folder = _unwrapped(tree, folder, search)
    names = sorted(tree.walk(folder)) if search.recursive else tree.names(folder)
    chosen, others = _by_preference(without_documents(tree, folder, names), search.choices)
    cautions = [
        _about_strangers(tree, folder, names, search),
        _about_other_formats(others, search),
        "" if search.recursive else about_subfolders(tree, folder, search),
    ]
    text = " Also ".join(filter(None, cautions))
    if not chosen and tree.entries(folder):
        remedy = f"Also {text}" if text else "Name the folder that holds them."
        raise ObbError(
            f"{folder}: no file of boxes ({', '.join(sorted(search.suffixes))}) lies "
            f"{'' if search.recursive else 'directly '}in it, only "
            f"{listed(tree.entries(folder), 3)}. {remedy}"
        )
    if text:
        warn(f"{folder}: {text}")
    _refuse_twins(chosen, folder)

    files = tree.files([folder / name for name in chosen])
    homes = [folder_of(name) or "." for name in chosen]
    if len(set(homes)) < 2:
        return Selection(files)
    subfolders = {file.name: home for file, home in zip(files, homes, strict=True)}
    repeats = do_repeat(list(map(stem_of, chosen)))
    return Selection(files, subfolders=subfolders, names_repeat=repeats)


def _unwrapped(tree: Tree, archive: Path, search: Search) -> Path:
    """The folder that a zip's files are in, since most zips wrap one."""
    names = without_documents(tree, archive, list(tree.walk(archive)))
    chosen, _ = _by_preference(names, search.choices)
    top, *others = sorted({archive / folder_of(name) for name in chosen}) or [archive]
    if not all(other.is_relative_to(top) for other in others):
        inner = (folder.relative_to(archive).as_posix() for folder in (top, *others))
        raise ObbError(
            f"{archive}: its files lie in several folders: {listed(inner)}. "
            f"{_remedy_for_subfolders(search, others[-1])}"
        )
    outside = (name for name in names if not (archive / name).is_relative_to(top))
    if left := _worth_naming(tree, archive, outside, search):
        warn(
            f"{archive}: read {top}, and left out {listed(left, 3)}. To read such a file, name it, "
            f"as in {archive / left[0]}."
        )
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


def about_subfolders(tree: Tree, folder: Path, search: Search, used: Collection[str] = ()) -> str:
    """What to say of the subfolders that are not `used` and may hold boxes, if there are any."""
    names = [name for name in tree.subfolders(folder) if name not in used]
    # A link to a folder that is read anyway leaves nothing out.
    seen = {tree.real(folder / name) for name in ("", *used)} if names else set()
    if not (left := [name for name in names if holds_boxes(tree, folder / name, search, seen)]):
        return ""
    which = "subfolders" if left[1:] else "subfolder"
    return (
        f"left out the {which} {listed(left, 3)}, with files that may hold boxes. "
        f"{_remedy_for_subfolders(search, folder / left[0])}"
    )


def _remedy_for_subfolders(search: Search, example: Path) -> str:
    if search.recursive is None:
        return f"To read one, name it, as in {example}."
    everything = option(search.prefix + "recursive", True)
    return f"Pass {everything} to read them all, or name one, as in {example}."


def _about_strangers(tree: Tree, folder: Path, names: list[str], search: Search) -> str:
    taken = tuple(search.suffixes)
    rest = (name for name in names if not without_gz(name).lower().endswith(taken))
    if not (strangers := _worth_naming(tree, folder, rest, search)):
        return ""
    return (
        f"left out {listed(strangers, 3)}, whose extension is not read from a folder. If there are "
        f"boxes in such a file, name it as an input, as in {folder / strangers[0]}."
    )


def _about_other_formats(names: list[str], search: Search) -> str:
    if not names:
        return ""
    return (
        f"left out {listed(names, 3)}, for being in another format. To read that instead, pass "
        f"{option(search.prefix + 'format')}."
    )
