"""Kinds of file that are not read: how each begins, and how to get its boxes into one that is."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from typing import NamedTuple

from obbtool.core.errors import ObbError


class Foreign(NamedTuple):
    what: str
    signature: bytes
    """A regular expression for the first bytes."""
    remedy: str


_EXPORT = (
    "save the boxes with obbtool.write(obbtool.Detections.from_arrays(boxes, scores=scores, "
    'labels=labels, images=images), "boxes.jsonl")'
)
_UNPICKLE = f"It could run code, so it is never loaded. Load it where it was made, and {_EXPORT}"
_TO_CSV = 'Convert it with pandas.read_excel(path).to_csv("boxes.csv", index=False)'
_IN_A_ZIP = rb"PK\x03\x04.{26}"
_PICTURES = (
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II[*+]\0|MM\0[*+]|RIFF.{4}WEBP|BM.{4}\0{4}"
    rb"|.{4}(ftyp(avif|hei[cx]|mif1)|jP  )"
)
KINDS = (
    Foreign("a Python pickle", rb"\x80[\x02-\x05]|\([dl]p\d\n", _UNPICKLE),
    Foreign("a PyTorch pickle", _IN_A_ZIP + rb"[^/\0]*/data\.pkl", _UNPICKLE),
    Foreign(
        "an SQLite database",
        rb"SQLite format 3\0(?!.{52}GP)",
        "Export a table with `ogr2ogr boxes.csv FILE TABLE`, or to boxes.geojson if it is spatial",
    ),
    Foreign(
        "an Arrow or Feather file",
        rb"ARROW1\0\0",
        'Convert it with pandas.read_feather(path).to_parquet("boxes.parquet")',
    ),
    Foreign("an Excel workbook", _IN_A_ZIP + rb"(\[Content_Types]|_rels/|docProps/|xl/)", _TO_CSV),
    Foreign("an Excel 97 workbook or another Office file", rb"\xd0\xcf\x11\xe0", _TO_CSV),
    Foreign("a picture", _PICTURES, "Name its labels or its detections instead"),
    Foreign("a MATLAB file", rb"MATLAB 5", f"Load it with scipy.io.loadmat, and {_EXPORT}"),
    Foreign("an HDF5 file", rb"\x89HDF|MATLAB 7", f"Load it with h5py, and {_EXPORT}"),
    Foreign("a tar archive", rb".{257}ustar", "Unpack it with `tar -xf FILE`, and name the folder"),
    Foreign("a 7z archive", rb"7z\xbc\xaf", "Unpack it with `7z x FILE`, and name the folder"),
    Foreign("xz data", rb"\xfd7zXZ", "Unpack it with `xz -dk FILE`"),
    Foreign("bzip2 data", rb"BZh\d1AY&SY", "Unpack it with `bzip2 -dk FILE`"),
    Foreign("Zstandard data", rb"\x28\xb5\x2f\xfd", "Unpack it with `zstd -d FILE`"),
)


def refuse_foreign(start: bytes, suffix: str, place: str) -> None:
    """Raise an error if the bytes begin a file of one of these kinds."""
    if suffix == ".zip" and start.startswith(b"PK"):  # Whatever its first member is.
        return
    for kind in KINDS:
        if re.match(kind.signature, start, re.DOTALL):
            raise ObbError(f"{place}: this is {kind.what}, which is not read. {kind.remedy}.")


def not_utf8(data: bytes, place: str) -> ObbError:
    """The error for bytes that were to be read as text, and begin no file of these kinds."""
    is_wide = re.match(rb"([^\0]\0){2}|(\0[^\0]){2}", data)
    if is_wide or data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        return ObbError(f"{place}: this is not UTF-8 text, but perhaps UTF-16. Save it as UTF-8.")
    if re.search(rb"[\0-\x08]", data[:512]):
        return ObbError(
            f"{place}: this is binary data of a kind that is not read. Export the boxes as CSV or "
            "JSON from the program that wrote it."
        )
    return ObbError(f"{place}: this is not UTF-8 text. Save the file as UTF-8.")
