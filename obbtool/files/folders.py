"""Which of a folder's files hold boxes, and a word on the others that might."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from obbtool.errors import ObbError, listed, option, warn
from obbtool.files.selection import Search, Selection, do_repeat
from obbtool.files.source import InputFile, stem_of, suffix_of, without_gz
from obbtool.files.trees import Tree
from obbtool.image_names import PICTURE_SUFFIXES

YAML_SUFFIXES = (".yaml", ".yml")
_NO_BOXES = PICTURE_SUFFIXES | {
    *(".dng", ".heic", ".heif", ".mpo", ".svg", ".avi", ".mkv", ".mov", ".mp4", ".webm"),
    *(".aux", ".ovr", ".prj", ".tfw", ".jgw", ".pgw", ".wld", ".cpg", ".dbf", ".shx"),
    *(".cache", ".lock", ".log", ".tmp", ".crc", ".md5", ".sha256", ".pyc", ".dvc"),
    *(".md", ".rst", ".pdf", ".doc", ".docx", ".html", ".py", ".ipynb", ".sh", ".names"),
    *(*YAML_SUFFIXES, ".toml", ".ini", ".cfg", ".onnx", ".engine", ".safetensors", ".ckpt"),
}
_NO_BOXES_BY_NAME = r"(?i)(^|/)(thumbs\.db|events\.out\.[^/]*|(best|last|epoch_?\d+)\.pth?)$"
_DOCUMENTS = frozenset(
    f"{stem}.txt" for stem in ("classes", "license", "readme", "readme.dataset", "readme.roboflow")
)
_NUMBERS = rb"[-+]?\.?\d[\d.eE+-]*(?:[ \t,;]+[-+]?\.?\d[\d.eE+-]*){3}"


def folder_files(folder: Path, *choices: Collection[str]) -> list[InputFile]:
    """A folder's own files, sorted by name, for the first set of suffixes that matches any."""
    return select(Tree(), folder, Search(choices)).files


def select(tree: Tree, folder: Path, search: Search) -> Selection:
    names = _chosen_names(tree, folder, search)
    files = tree.files([folder / name for name in names])
    homes = [name.rpartition("/")[0] or "." for name in names]
    if len(set(homes)) < 2:
        return Selection(files)
    subfolders = {file.name: home for file, home in zip(files, homes, strict=True)}
    repeats = do_repeat(list(map(stem_of, names)))
    return Selection(files, subfolders=subfolders, names_repeat=repeats)


def _chosen_names(tree: Tree, folder: Path, search: Search) -> list[str]:
    """The relative paths of the files to read. A warning names what else may hold boxes.

    In a zip the files may lie at any depth, since most zips wrap a folder.
    """
    goes_down = search.recursive or tree.is_archive
    names = sorted(tree.walk(folder)) if goes_down else tree.names(folder)
    chosen, others = _by_preference(without_documents(tree, folder, names), search.choices)
    if not chosen:
        _refuse_unless_empty(tree, folder, search)
        return []
    if tree.is_archive and not search.recursive:
        chosen = _in_the_top_folder(chosen, folder, search)
        top = chosen[0].rpartition("/")[0]
        others = [name for name in others if not _is_below(name, top)]
    _refuse_twins(chosen, folder)
    cautions = [_about_strangers(tree, folder, names, search)]
    if others:
        cautions.append(
            f"left out {listed(others, 3)}, which are in another format. Pass "
            f"{option(search.prefix + 'format')} to read those instead."
        )
    if not search.recursive:
        cautions.append(about_subfolders(tree, (folder / chosen[0]).parent, search))
    if text := " Also ".join(filter(None, cautions)):
        warn(f"{folder}: {text}")
    return chosen


def without_documents(tree: Tree, folder: Path, names: list[str]) -> list[str]:
    """Without a readme, a licence or a class list. An image can have one of their names too."""
    suspects = [name for name in names if _base(name).lower() in _DOCUMENTS]
    if not suspects:
        return names
    is_text_folder = any(suffix_of(name) == ".txt" for name in set(names) - set(suspects))

    def holds_boxes(name: str) -> bool:
        if not (head := _head(tree, folder / name)):
            # An image without objects, unless it is a placeholder such as README.txt.
            return head is not None and is_text_folder and _base(name).islower()
        rows = re.sub(rb"(?im)^(imagesource|gsd|acquisition dates):.*", b"", head).lstrip()
        return not rows or bool(re.match(rb"(?:\S+[ \t]+)?" + _NUMBERS, rows))

    documents = {name for name in suspects if not holds_boxes(name)}
    return [name for name in names if name not in documents]


def box_files(tree: Tree, folder: Path, search: Search) -> list[str]:
    """The files directly in a folder that any of the choices would take."""
    suffixes = search.suffixes
    names = [name for name in tree.names(folder) if suffix_of(name) in suffixes]
    return without_documents(tree, folder, names)


def may_hold_boxes(tree: Tree, path: Path) -> bool:
    """Whether a file could hold boxes, by its first bytes: anything but prose or nothing."""
    head = _head(tree, path)
    is_prose = head is not None and b"\0" not in head and not head.startswith((b"{", b"[", b"<"))
    return not is_prose or bool(re.search(_NUMBERS, head or b""))


def about_subfolders(tree: Tree, folder: Path, search: Search, used: Collection[str] = ()) -> str:
    """What to say of the subfolders that are not `used` and may hold boxes, if there are any."""
    names = [name for name in tree.subfolders(folder) if name not in used]
    # A link to a folder that is read anyway leaves nothing out.
    seen = {tree.real(folder / name) for name in ("", *used)} if names else set()
    if not (left := [name for name in names if _holds_boxes(tree, folder / name, search, seen)]):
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


def _holds_boxes(tree: Tree, folder: Path, search: Search, seen: set[Path]) -> bool:
    suffixes = search.suffixes
    try:
        return any(
            without_documents(tree, folder, [name])
            if suffix_of(name) in suffixes
            else _is_a_stranger(tree, folder, name, search)
            for name in tree.walk(folder, seen)
        )
    except ObbError:  # It cannot be listed.
        return True


def _about_strangers(tree: Tree, folder: Path, names: list[str], search: Search) -> str:
    taken = tuple(search.suffixes)
    rest = (name for name in names if not name.endswith(taken) and suffix_of(name) not in taken)
    if not (strangers := [name for name in rest if _is_a_stranger(tree, folder, name, search)]):
        return ""
    return (
        f"left out {listed(strangers, 3)}, whose extension is not read from a folder. If there are "
        f"boxes in such a file, name it as an input, as in {folder / strangers[0]}."
    )


def _is_a_stranger(tree: Tree, folder: Path, name: str, search: Search) -> bool:
    """Whether a file that no choice takes may hold boxes all the same."""
    suffix = suffix_of(name)
    if not search.known or suffix in search.known or suffix in _NO_BOXES:
        return False
    return not re.search(_NO_BOXES_BY_NAME, name) and may_hold_boxes(tree, folder / name)


def _head(tree: Tree, path: Path) -> bytes | None:
    """None if the file cannot be read as any format. A pipe is not waited for."""
    try:
        return tree.file(path).head[:4096] if tree.is_file(path) else b""
    except ObbError:
        return None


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


def _in_the_top_folder(names: list[str], archive: Path, search: Search) -> list[str]:
    folders = sorted({name.rpartition("/")[0] for name in names})
    if not all(_is_below(f"{own}/", folders[0]) for own in folders[1:]):
        raise ObbError(
            f"{archive}: its files lie in several folders: {listed(folders)}. "
            f"{_remedy_for_subfolders(search, archive / folders[-1])}"
        )
    return [name for name in names if name.rpartition("/")[0] == folders[0]]


def _is_below(name: str, folder: str) -> bool:
    """Whether a file lies in a subfolder of this folder."""
    prefix = f"{folder}/" if folder else ""
    return name.startswith(prefix) and "/" in name[len(prefix) :]


def _refuse_twins(names: list[str], folder: Path) -> None:
    name, count = Counter(map(without_gz, names)).most_common(1)[0]
    if count > 1:
        raise ObbError(
            f"{folder}: it has both {name} and {name}.gz, whose boxes would count twice. Remove "
            "one."
        )


def _refuse_unless_empty(tree: Tree, folder: Path, search: Search) -> None:
    names = list(tree.walk(folder) if tree.is_archive else tree.entries(folder))
    if not names:
        return
    known = ", ".join(sorted(search.suffixes))
    seen = {tree.real(folder)}
    below = (name for name in tree.subfolders(folder) if not search.recursive)
    if full := next((n for n in below if _holds_boxes(tree, folder / n, search, seen)), None):
        remedy = _remedy_for_subfolders(search, folder / full)
    elif stranger := next((n for n in names if _is_a_stranger(tree, folder, n, search)), None):
        remedy = f"If there are boxes in such a file, name it, as in {folder / stranger}."
    else:
        remedy = "Name the folder that holds them."
    raise ObbError(
        f"{folder}: no file of boxes ({known}) lies {'' if search.recursive else 'directly '}in "
        f"it, only {listed(names, 3)}. {remedy}"
    )


def _base(name: str) -> str:
    return without_gz(name.rpartition("/")[2])
