"""A folder or a zip as a tree of files, and how to tell files of boxes from other files.

`folders.py` and `layouts.py` hold the rules for folders, and are imported only for a folder.
"""

import os
import re
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from obbtool.core.errors import ObbError
from obbtool.core.images import IMAGE_SUFFIXES, image_key
from obbtool.core.names import Name
from obbtool.core.values import FrozenStruct
from obbtool.io.files.source import InputFile, suffix_of, without_gz

YAML_SUFFIXES = (".yaml", ".yml")
_OTHER_SUFFIXES = IMAGE_SUFFIXES | {
    *(".dng", ".heic", ".heif", ".mpo", ".svg", ".avi", ".mkv", ".mov", ".mp4", ".webm"),
    *(".aux", ".ovr", ".prj", ".tfw", ".jgw", ".pgw", ".wld", ".cpg", ".dbf", ".shx"),
    *(".qix", ".sbn", ".sbx", ".qpj", ".qmd", ".qml", ".gpkg-wal", ".gpkg-shm"),
    *(".cache", ".lock", ".log", ".tmp", ".crc", ".md5", ".sha256", ".pyc", ".dvc"),
    *(".md", ".rst", ".pdf", ".doc", ".docx", ".html", ".py", ".ipynb", ".sh", ".names"),
    *(*YAML_SUFFIXES, ".toml", ".ini", ".cfg", ".onnx", ".engine", ".safetensors", ".ckpt"),
}
"""Images, videos, GIS sidecars, caches, documents, configs and models. None holds boxes."""
_OTHER_NAMES = (
    r"(?i)thumbs\.db|.*\.(aux|shp)\.xml|events\.out\..*|(best|last|epoch_?\d+|yolo[\w-]*)\.pth?"
)
_DOCUMENT_NAMES = frozenset(
    f"{stem}.txt" for stem in ("classes", "license", "readme", "readme.dataset", "readme.roboflow")
)
_TOOL_FILES = {
    "results.csv": rb"epoch,.*train/",
    "notes.json": rb'(?s)(?!.*"(images|annotations)")\{\s*"(categories|info)"',
}
"""The start of Ultralytics' training log, and of the notes in Label Studio's export."""
_POSSIBLE_DOCUMENTS = _DOCUMENT_NAMES | _TOOL_FILES.keys()
_FOUR_NUMBERS = rb"[-+]?\.?\d[\d.eE+-]*(?:[ \t,;]+[-+]?\.?\d[\d.eE+-]*){3}"
_HEADER_OR_LIST = rb"(?i)imagesource:|gsd:|acquisition dates:|[^\n]*\[|[^\n]*\b(cx|x1|x_?min)\b"
"""The start of a DOTA, PaddleOCR or CSV file that may hold no boxes."""


class Tree:
    """The file system, with each folder listed only once. `ZipTree` does the same for a zip."""

    is_archive = False

    def __init__(self) -> None:
        self._entries: dict[Path, dict[str, bool]] = {}

    def entries(self, folder: Path) -> dict[str, bool]:
        """A folder's entries, sorted and without hidden ones, and whether each is a folder."""
        if folder not in self._entries:
            self._entries[folder] = dict(sorted(self._list(folder).items()))
        return self._entries[folder]

    def names(self, folder: Path) -> list[str]:
        """The names of the files directly in a folder."""
        return [name for name, is_folder in self.entries(folder).items() if not is_folder]

    def subfolders(self, folder: Path) -> list[str]:
        return [name for name, is_folder in self.entries(folder).items() if is_folder]

    def walk(self, folder: Path, seen: Collection[Path] = ()) -> Iterator[str]:
        """Yield the relative path of each file at any depth, skipping the real paths in `seen`.

        Links are followed last, and never to a parent folder or to one that was already listed.
        """
        seen = {*seen, *self.real_path(folder).parents}
        queue = deque([""])
        while queue:
            here = folder / (prefix := queue.popleft())
            if (real := self.real_path(here)) in seen:
                continue
            seen.add(real)
            yield from (prefix + name for name in self.names(here))
            for name in reversed(self.subfolders(here)):
                is_link = self.real_path(here / name) != real / name
                (queue.append if is_link else queue.appendleft)(f"{prefix}{name}/")

    def _list(self, folder: Path) -> dict[str, bool]:
        try:
            with os.scandir(folder) as listing:
                return {
                    # `entry.is_dir` would raise an error for a link to itself.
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

    def join(self, folder: Path, relative: str | Path) -> Path:
        """Join and normalise a path from a file, which may be absolute or contain ".."."""
        path = folder / relative
        normalised = Path(os.path.normpath(path))
        if normalised == path or self.real_path(normalised) == self.real_path(path):
            return normalised
        return self.real_path(path)  # A ".." follows a link.

    def real_path(self, path: Path) -> Path:
        try:
            return Path(os.path.realpath(path))
        except ValueError:  # The name is not a valid path, for example because it has a NUL.
            return path

    def file(self, path: Path) -> InputFile:
        return InputFile(path)

    def files(self, paths: Sequence[Path]) -> list[InputFile]:
        """The files of one input. In a zip, their total size is checked against the limit."""
        return list(map(self.file, paths))

    @contextmanager
    def open(self, path: Path) -> Iterator[IO[bytes]]:
        """Open a file's raw bytes, for example to read an image's header."""
        try:
            with path.open("rb") as stream:
                yield stream
        except OSError as error:
            raise ObbError(f"{path}: {error.strerror}. Check the path.") from None


class Search(FrozenStruct, frozen=True):
    """Which files to take from a folder."""

    choices: Sequence[Collection[str]]
    """Sets of suffixes, in order of preference. The first set that matches any file is used."""
    known: Collection[str] = ()
    """Every suffix that has a reader. If this is empty, other files are skipped silently."""
    recursive: bool | None = None
    """False skips subfolders. With None, a subfolder that may hold boxes is an error."""
    split: str | None = None
    default_split: str | None = None
    """The split to read if the user chose none."""
    prefers_labels: bool = False
    """Whether to read an Ultralytics run's labels/ in place of its predictions.json."""
    prefix: str = ""
    """The prefix of the options that messages name, such as "truth_"."""
    offers_recursive: bool = False
    """Whether the caller has a `recursive` option that messages can suggest."""

    @property
    def suffixes(self) -> set[str]:
        return {suffix for choice in self.choices for suffix in choice}

    def accepts(self, suffix: str) -> bool:
        return any(suffix in choice for choice in self.choices)

    def excludes(self, suffix: str) -> bool:
        """Whether files with this suffix are skipped on purpose, so without a warning."""
        return not self.accepts(suffix) and (not self.known or suffix in self.known)


class Images(FrozenStruct, frozen=True):
    """The images of a data set's split."""

    tree: Tree
    files: Mapping[str, Path | None]
    """Every image by name, with or without labels, and its file if that is on disk."""
    aliases: Mapping[Name, Name]
    """Maps the name that Ultralytics gives an image's predictions to the image's name."""


class Selection(FrozenStruct, frozen=True):
    """The files that were found for one input."""

    files: list[InputFile]
    is_collection: bool = True
    """Whether they came from a folder or zip. Then boxes with no image take their file's name."""
    is_split: bool = False
    subfolders: Mapping[str, str] = {}
    """Each file's subfolder, by the file's `name`, if the files are in several subfolders."""
    names_repeat: bool = False
    """Whether file names repeat between subfolders. Then image names include the subfolder."""
    left_out: Sequence[InputFile] = ()
    """The folder's files that were skipped because they are in another readable format."""
    images: Images | None = None
    classes: InputFile | None = None
    """The data set's file of class names."""


def have_duplicate_names(paths: Collection[str]) -> bool:
    """Whether two of these images would have the same name without their folders."""
    return len(set(map(image_key, paths))) < len(paths)


def is_hidden(name: str) -> bool:
    return name[0] == "." or name in ("__MACOSX", "__pycache__", "lost+found")


def without_documents(tree: Tree, folder: Path, names: list[str]) -> list[str]:
    """Drop readmes, licences, class lists and logs from a list of file names.

    Their content is checked too, since an image can be called "license" or "classes".
    """
    candidates = {name for name in names if _base_name(name).lower() in _POSSIBLE_DOCUMENTS}
    has_labels = any(suffix_of(name) == ".txt" for name in names if name not in candidates)

    def is_document(name: str) -> bool:
        if (head := _read_head(tree, folder / name)) is None:
            return True
        if pattern := _TOOL_FILES.get(_base_name(name).lower()):
            return bool(re.match(pattern, head))
        if not head:  # An image without objects, unless it is a placeholder such as README.txt.
            return not (has_labels and _base_name(name).islower())
        rows = re.sub(rb"(?im)^(imagesource|gsd|acquisition dates):.*", b"", head).lstrip()
        return bool(rows) and not re.match(rb"(?:\S+[ \t]+)?" + _FOUR_NUMBERS, rows)

    documents = set(filter(is_document, candidates))
    return [name for name in names if name not in documents]


def may_hold_boxes(tree: Tree, path: Path) -> bool:
    """Whether a file is binary, JSON, XML or rows of numbers, and not known to lack boxes."""
    if suffix_of(path.name) in _OTHER_SUFFIXES or re.fullmatch(_OTHER_NAMES, path.name):
        return False
    if not without_documents(tree, path.parent, [path.name]):
        return False
    if (head := _read_head(tree, path)) is None:
        return True
    return (
        b"\0" in head or head.startswith((b"{", b"[", b"<")) or bool(re.search(_FOUR_NUMBERS, head))
    )


def is_prose(file: InputFile) -> bool:
    """Whether a text file is a note or a list of names, and not a file of boxes with errors."""
    if file.suffix != ".txt" or re.search(_FOUR_NUMBERS, file.start):
        return False
    if not file.head or re.match(_HEADER_OR_LIST, file.head):
        return False
    words = re.split(rb"[\s,;]+", file.head.strip())
    numbers = sum(bool(re.fullmatch(rb"[-+.]*\d[-+.\deE]*", word)) for word in words)
    return 2 * numbers < len(words) and not re.match(r"(?i)task[12]_", file.stem or "")


def _read_head(tree: Tree, path: Path) -> bytes | None:
    """A file's first bytes, or None if it cannot be read. A pipe gives b"", to avoid waiting."""
    try:
        return tree.file(path).head[:4096] if tree.is_file(path) else b""
    except ObbError:
        return None


def _base_name(name: str) -> str:
    return without_gz(name.rpartition("/")[2])
