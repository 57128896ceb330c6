"""Tell files that may hold boxes from the pictures, documents and caches that lie among them."""

import re
from pathlib import Path

from obbtool.core.errors import ObbError
from obbtool.core.image_names import PICTURE_SUFFIXES
from obbtool.io.files.source import InputFile, suffix_of, without_gz
from obbtool.io.files.trees import Tree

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
