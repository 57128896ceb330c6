"""Folders of files. `zips.ZipTree` gives an archive the same interface."""

import os
import re
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from obbtool.core.errors import ObbError
from obbtool.core.images import PICTURE_SUFFIXES, image_key
from obbtool.core.names import Name
from obbtool.core.values import Value
from obbtool.io.files.source import InputFile, suffix_of, without_gz

# JOINED from io.files.trees: Folders of files. `zips.ZipTree` gives an archive the same interface.


def is_hidden(name: str) -> bool:
    return name[0] == "." or name in ("__MACOSX", "__pycache__", "lost+found")


class Tree:
    """The disk, as one reading sees it: each folder is listed once."""

    is_archive = False

    def __init__(self) -> None:
        self._entries: dict[Path, dict[str, bool]] = {}

    def entries(self, folder: Path) -> dict[str, bool]:
        """The names that are not hidden, in order, and whether each is a folder."""
        if folder not in self._entries:
            self._entries[folder] = dict(sorted(self._listing(folder).items()))
        return self._entries[folder]

    def names(self, folder: Path) -> list[str]:
        """The files that lie directly in a folder."""
        return [name for name, is_folder in self.entries(folder).items() if not is_folder]

    def subfolders(self, folder: Path) -> list[str]:
        return [name for name, is_folder in self.entries(folder).items() if is_folder]

    def walk(self, folder: Path, seen: Collection[Path] = ()) -> Iterator[str]:
        """Yield the relative path of each file at any depth, outside the real paths `seen`.

        Links are followed last, and not to a folder that was listed or that lies above this one.
        """
        seen = {*seen, *self.real(folder).parents}
        waiting = deque([""])
        while waiting:
            here = folder / (prefix := waiting.popleft())
            if (real := self.real(here)) in seen:
                continue
            seen.add(real)
            yield from (prefix + name for name in self.names(here))
            for name in reversed(self.subfolders(here)):
                is_link = self.real(here / name) != real / name
                (waiting.append if is_link else waiting.appendleft)(f"{prefix}{name}/")

    def _listing(self, folder: Path) -> dict[str, bool]:
        try:
            with os.scandir(folder) as listing:
                return {
                    # Unlike the entry's own test, this one survives a link to itself.
                    entry.name: os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
                    for entry in listing
                    if not is_hidden(entry.name)
                }
        except OSError as error:
            raise ObbError(f"{folder}: {error.strerror}. Check the path.") from None

    def is_folder(self, path: Path) -> bool:
        return os.path.isdir(path)

    def is_file(self, path: Path) -> bool:
        return os.path.isfile(path)

    def joined(self, folder: Path, relative: str | Path) -> Path:
        """A path that a file gives, which may be absolute or climb with "..", made plain."""
        path = folder / relative
        plain = Path(os.path.normpath(path))
        return plain if plain == path or self.real(plain) == self.real(path) else self.real(path)

    def real(self, path: Path) -> Path:
        try:
            return Path(os.path.realpath(path))
        except ValueError:  # A file gave a name that no path can have, such as one with a NUL.
            return path

    def file(self, path: Path) -> InputFile:
        return InputFile(path)

    def files(self, paths: Sequence[Path]) -> list[InputFile]:
        """The files that one input is made of."""
        return list(map(self.file, paths))

    @contextmanager
    def opened(self, path: Path) -> Iterator[IO[bytes]]:
        """The bytes as they are stored, for a look at a header."""
        try:
            with path.open("rb") as stream:
                yield stream
        except OSError as error:
            raise ObbError(f"{path}: {error.strerror}. Check the path.") from None


# JOINED from io.files.selection: What to take from a folder, and the files that were taken.


class Search(Value, frozen=True):
    choices: Sequence[Collection[str]]
    """Sets of suffixes. The first that matches any file is taken."""
    known: Collection[str] = ()
    """Every suffix that has a reader. Empty where no other file is of interest."""
    recursive: bool | None = None
    """False leaves subfolders out on purpose. With None, one that may hold boxes is an error."""
    split: str | None = None
    default_split: str | None = None
    prefers_labels: bool = False
    prefix: str = ""
    """The last five are as in `ReadOptions`."""
    offers_recursive: bool = False
    """Whether the caller has that option."""

    @property
    def suffixes(self) -> set[str]:
        return {suffix for choice in self.choices for suffix in choice}

    def takes(self, suffix: str) -> bool:
        return any(suffix in choice for choice in self.choices)

    def rules_out(self, suffix: str) -> bool:
        """Whether such files are skipped on purpose, and so in silence."""
        return not self.takes(suffix) and (not self.known or suffix in self.known)


class Images(Value, frozen=True):
    """What a data set knows of a split's images, beside their labels."""

    tree: Tree
    pictures: Mapping[str, Path | None]
    """Every image by name, with or without labels, and its file if that is on disk."""
    aliases: Mapping[Name, Name]


class Selection(Value, frozen=True):
    files: list[InputFile]
    is_collection: bool = True
    """If so, boxes that name no image take their file's name."""
    is_split: bool = False
    subfolders: Mapping[str, str] = {}
    """Each file's subfolder, by the file's `name`, if they lie in several."""
    names_repeat: bool = False
    """If so, an image that is named after its file has the subfolder in its name."""
    left_out: Sequence[InputFile] = ()
    """The folder's files of another extension that has a reader."""
    images: Images | None = None
    classes: InputFile | None = None
    """The data set's file of class names."""


def do_repeat(paths: Collection[str]) -> bool:
    """Whether two of these images would have one name without their folders."""
    return len(set(map(image_key, paths))) < len(paths)


# JOINED from io.files.bystanders: Tell files that may hold boxes from the pictures, documents and
# caches that lie among them.


YAML_SUFFIXES = (".yaml", ".yml")
_SUFFIXES = PICTURE_SUFFIXES | {
    *(".dng", ".heic", ".heif", ".mpo", ".svg", ".avi", ".mkv", ".mov", ".mp4", ".webm"),
    *(".aux", ".ovr", ".prj", ".tfw", ".jgw", ".pgw", ".wld", ".cpg", ".dbf", ".shx"),
    *(".qix", ".sbn", ".sbx", ".qpj", ".qmd", ".qml", ".gpkg-wal", ".gpkg-shm"),
    *(".cache", ".lock", ".log", ".tmp", ".crc", ".md5", ".sha256", ".pyc", ".dvc"),
    *(".md", ".rst", ".pdf", ".doc", ".docx", ".html", ".py", ".ipynb", ".sh", ".names"),
    *(*YAML_SUFFIXES, ".toml", ".ini", ".cfg", ".onnx", ".engine", ".safetensors", ".ckpt"),
}
_NAMES = (
    r"(?i)thumbs\.db|.*\.(aux|shp)\.xml|events\.out\..*|(best|last|epoch_?\d+|yolo[\w-]*)\.pth?"
)
_DOCUMENTS = frozenset(
    f"{stem}.txt" for stem in ("classes", "license", "readme", "readme.dataset", "readme.roboflow")
)
_TOOLS_OWN = {
    "results.csv": rb"epoch,.*train/",
    "notes.json": rb'(?s)(?!.*"(images|annotations)")\{\s*"(categories|info)"',
}
"""How Ultralytics' log of a training begins, and the notes in Label Studio's export."""
_SUSPECTS = _DOCUMENTS | _TOOLS_OWN.keys()
_NUMBERS = rb"[-+]?\.?\d[\d.eE+-]*(?:[ \t,;]+[-+]?\.?\d[\d.eE+-]*){3}"
_HEADER_OR_LIST = rb"(?i)imagesource:|gsd:|acquisition dates:|[^\n]*\[|[^\n]*\b(cx|x1|x_?min)\b"
"""How files without a box may begin: DOTA's, PaddleOCR's, or a table's."""


def without_documents(tree: Tree, folder: Path, names: list[str]) -> list[str]:
    """Without a readme, a licence, a class list or a log. An image can have such a name too."""
    suspects = {name for name in names if _base(name).lower() in _SUSPECTS}
    has_labels = any(suffix_of(name) == ".txt" for name in names if name not in suspects)

    def is_document(name: str) -> bool:
        if (head := _head(tree, folder / name)) is None:
            return True
        if beginning := _TOOLS_OWN.get(_base(name).lower()):
            return bool(re.match(beginning, head))
        if not head:  # An image without objects, unless it is a placeholder such as README.txt.
            return not (has_labels and _base(name).islower())
        rows = re.sub(rb"(?im)^(imagesource|gsd|acquisition dates):.*", b"", head).lstrip()
        return bool(rows) and not re.match(rb"(?:\S+[ \t]+)?" + _NUMBERS, rows)

    documents = set(filter(is_document, suspects))
    return [name for name in names if name not in documents]


def may_hold_boxes(tree: Tree, path: Path) -> bool:
    """By its name and first bytes: it is binary, JSON or XML, or has four numbers in a row."""
    if suffix_of(path.name) in _SUFFIXES or re.fullmatch(_NAMES, path.name):
        return False
    if not without_documents(tree, path.parent, [path.name]):
        return False
    if (head := _head(tree, path)) is None:
        return True
    return b"\0" in head or head.startswith((b"{", b"[", b"<")) or bool(re.search(_NUMBERS, head))


def is_prose(file: InputFile) -> bool:
    """Whether a text file is a note or a list of names, and not even a faulty file of boxes."""
    if file.suffix != ".txt" or re.search(_NUMBERS, file.start):
        return False
    if not file.head or re.match(_HEADER_OR_LIST, file.head):
        return False
    words = re.split(rb"[\s,;]+", file.head.strip())
    numbers = sum(bool(re.fullmatch(rb"[-+.]*\d[-+.\deE]*", word)) for word in words)
    return 2 * numbers < len(words) and not re.match(r"(?i)task[12]_", file.stem or "")


def _head(tree: Tree, path: Path) -> bytes | None:
    """None if the file cannot be read as any format. A pipe is not waited for."""
    try:
        return tree.file(path).head[:4096] if tree.is_file(path) else b""
    except ObbError:
        return None


def _base(name: str) -> str:
    return without_gz(name.rpartition("/")[2])
