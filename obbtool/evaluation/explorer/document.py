"""An HTML report, written as one file or as a folder with its images. There is no build step."""

import base64
import hashlib
import io
import re
import zlib
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from jinja2 import Environment, FunctionLoader, StrictUndefined
from numpy.typing import NDArray

from obbtool import __version__
from obbtool.backends import get_backend
from obbtool.core import progress
from obbtool.core.arguments import FilePath
from obbtool.core.arrays import Floats, Indices
from obbtool.core.box_column import BoxColumn
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, cli_or_python, plural, printable, warn
from obbtool.core.names import Names
from obbtool.evaluation.provenance import without_folders
from obbtool.io.files.sink import staged_folder
from obbtool.io.images.backdrops import Backdrop, Outlines, on_backdrops
from obbtool.io.images.pixels import in_parallel, open_pixels
from obbtool.io.results.model import Best, Link

_INDEX = "index.html"
MAX_EMBEDDED_BYTES = 15_000_000
"""The limit for all the images in a single file, so that most mail servers accept the report."""
_MAX_EMBEDDED_SIDE = 2048
_MAX_FOLDER_SIDE = 8192
_STEPS_PER_BOX = 256
"""Coordinates are stored as whole steps. A typical box is this many steps across."""
_MAX_STEPS = 2**30 - 1
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(\w+\.js)";\n', re.MULTILINE)


class Page(NamedTuple):
    """Everything that one report shows."""

    name: str
    """The name of its template and of its script, in `assets/`."""
    values: Mapping[str, Any]
    """For the template."""
    cases: "Cases"
    facts: Mapping[str, Any]
    """For the script."""

    def as_text(self) -> str:
        """The page as one file, with as many images embedded as fit."""
        return self._render(*_embed_images(self.cases.image_paths()), "data:")

    def write_folder(self, target: FilePath) -> None:
        """Write the page with all its images. It replaces an earlier report, but no other page."""
        index = Path(target, _INDEX)
        if index.is_file() and b'name="generator" content="obbtool' not in index.read_bytes():
            raise ObbError(
                f"{index} already exists and is not an obbtool report, so it will not be "
                "overwritten. Choose another folder."
            )
        paths = self.cases.image_paths()
        with staged_folder(target, [_INDEX, *map(_image_file_name, paths)]) as staging:
            page = self._render(*_write_images(paths, staging), "'self' file:")
            (staging / _INDEX).write_text(page, "utf-8")

    def _render(self, urls: Mapping[int, str], remark: str, allowed_images: str) -> str:
        environment = Environment(
            loader=FunctionLoader(_read_asset),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            finalize=lambda value: printable(value) if type(value) in (str, Link, Best) else value,
        )
        environment.tests |= {
            "link": lambda v: isinstance(v, Link),
            "best": lambda v: isinstance(v, Best),
        }
        script = "".join(_bundle_modules(f"{self.name}.js", set()))
        digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        data = msgspec.json.encode({**self.cases.to_dict(urls), **self.facts}).decode()
        return environment.get_template(f"{self.name}.html").render(
            **self.values,
            version=__version__,
            policy=f"default-src 'none'; img-src {allowed_images}; style-src 'unsafe-inline'; "
            f"script-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'",
            image_remark=remark,
            style=_read_asset("style.css"),
            data=data.replace("<", r"\u003c"),  # So that no name can close the script element.
            script=script,
        )


class Cases:
    """The boxes of a page: each one's outline and image, and any other columns that it is given."""

    def __init__(
        self, truth: Detections, shapes: Sequence[BoxColumn], images: Names, mistakes: Indices
    ) -> None:
        """The first shapes are the ground truth's. `mistakes` is the count for each image."""
        self._outlines, self._backdrops = on_backdrops(Outlines.of(shapes), images, truth)
        self._mistakes = mistakes
        self.columns: dict[str, NDArray[Any]] = {}
        self._facets: dict[str, list[str]] = {}
        self.add_facet("image", without_folders(images.table), images.codes)

    def add_facet(self, key: str, names: Sequence[object], codes: Indices) -> None:
        """A column that the list can be filtered by. A box with the code -1 has no value."""
        self._facets[key], self.columns[key] = [printable(str(name)) for name in names], codes

    def image_paths(self) -> dict[int, Path]:
        """The file of each image that has one, by number. Those with most mistakes come first."""
        order = np.argsort(-self._mistakes, kind="stable").tolist()
        return {number: path for number in order if (path := self._backdrops[number].path)}

    def to_dict(self, urls: Mapping[int, str]) -> dict[str, Any]:
        """The boxes as compressed columns, which `assets/data.js` reads."""
        bounds = self._outlines.bounds()
        sizes = (bounds[:, 2:] - bounds[:, :2]).max(axis=1)
        step = np.median(sizes[sizes > 0]) / _STEPS_PER_BOX if sizes.any() else 1.0
        frames = np.array([_image_frame(b, bounds, step) for b in self._backdrops]).reshape(-1, 4)

        def in_steps(lengths: Floats) -> Indices:
            return np.asarray((lengths / step).clip(-_MAX_STEPS, _MAX_STEPS).round(), np.int64)

        counts = self._outlines.counts
        points = in_steps(
            self._outlines.points - frames[np.repeat(self.columns["image"], counts), :2]
        )
        corner = np.minimum.reduceat(points, self._outlines.starts[:-1])
        offsets = points - np.repeat(corner, counts, axis=0)
        geometry = {
            "corners": counts,
            "left": corner[:, 0],
            "top": corner[:, 1],
            "offsets": offsets.ravel(),
        }
        extents = in_steps(frames[:, 2:]).clip(1).tolist()
        return {
            "facets": self._facets,
            "images": [
                {"width": w, "height": h, "url": urls.get(n), "hasFile": bool(backdrop.path)}
                for n, ((w, h), backdrop) in enumerate(zip(extents, self._backdrops, strict=True))
            ],
            "columns": {
                key: _compress(column) for key, column in (self.columns | geometry).items()
            },
        }


def _image_frame(backdrop: Backdrop, bounds: Floats, step: float) -> Sequence[float]:
    """The left, top, width and height of an image, or of its boxes if its size is unknown."""
    boxes = bounds[backdrop.rows]
    # KITTI's don't-care regions are points far away, which would stretch the frame.
    boxes = boxes[(boxes[:, 2:] > boxes[:, :2]).any(axis=1)]
    if backdrop.size or not len(boxes):
        return 0, 0, *(backdrop.size or [_STEPS_PER_BOX * step] * 2)
    low, high = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)
    margin = 0.03 * (high - low).max() + step
    return *(low - margin), *(high - low + 2 * margin)


def _compress(column: NDArray[Any]) -> dict[str, Any]:
    """Deflate a column. Its bytes are grouped by position in a value, which compresses better."""
    name, dtype = ("float64", "<f8") if column.dtype.kind == "f" else ("int32", "<i4")
    values = column.astype(dtype)
    planes = values.view(np.uint8).reshape(len(values), values.itemsize).T
    # Looking only for runs is three times as fast as the default, and the page grows by 2%.
    deflater = zlib.compressobj(strategy=zlib.Z_RLE)
    return {"type": name, "deflated": deflater.compress(planes.tobytes()) + deflater.flush()}


def _embed_images(paths: Mapping[int, Path]) -> tuple[dict[int, str], str]:
    """Data URLs for as many images as fit, in order, and a remark about those left out."""
    urls, room, left_out = {}, MAX_EMBEDDED_BYTES, 0
    with closing(_encode_images(paths, _MAX_EMBEDDED_SIDE)) as images:
        for done, (number, data) in enumerate(images):
            url = f"data:image/jpeg;base64,{base64.b64encode(data).decode()}"
            if (room := room - len(url)) < 0:
                left_out = len(paths) - done
                break
            if data:
                urls[number] = url
    remark = _size_remark(_MAX_EMBEDDED_SIDE) if urls else ""
    if left_out:
        folder = cli_or_python(command_line="-o report/", python='save("report/")')
        note = (
            f"A report in a single file holds at most {MAX_EMBEDDED_BYTES / 1e6:g} MB of images. "
            f"This report includes the images with the most mistakes ({len(urls):,}), and leaves "
            f"out {plural(left_out, 'image')}. Use {folder} to write a folder with all the images."
        )
        progress.note(note)
        remark = f"{note} {remark}"
    return urls, remark


def _write_images(paths: Mapping[int, Path], folder: Path) -> tuple[dict[int, str], str]:
    """Write every image into the folder. Returns their URLs, and a remark about their size."""
    urls = {}
    for number, data in _encode_images(paths, _MAX_FOLDER_SIDE):
        (folder / _image_file_name(number)).write_bytes(data)
        if data:
            urls[number] = _image_file_name(number)
    return urls, _size_remark(_MAX_FOLDER_SIDE) if urls else ""


def _size_remark(max_side: int) -> str:
    return f"Images are reduced to at most {max_side:,} pixels in width and height."


def _image_file_name(number: int) -> str:
    return f"picture-{number}.jpeg"


def _encode_images(
    paths: Mapping[int, Path], max_side: int
) -> Generator[tuple[int, bytes], None, None]:
    """Each image's number and JPEG data. An unreadable image gives a warning and no data."""
    calls = (partial(_as_jpeg, path, max_side) for path in paths.values())
    threads = getattr(get_backend("cpu"), "threads", 1)
    with (
        progress.stage("Encoding the images", len(paths)) as stage,
        in_parallel(calls, threads) as results,
    ):
        for number, result in zip(paths, results, strict=True):
            stage.done += 1
            if isinstance(result, ObbError):
                warn(f"{result} The report shows the boxes without this image.")
            yield number, b"" if isinstance(result, ObbError) else result


def _as_jpeg(path: Path, side: int) -> bytes | ObbError:
    try:
        image = open_pixels(path).scale_down(side)
        image.info.clear()  # Pillow would copy the file's comment, which may hold a private path.
        image.save(data := io.BytesIO(), "JPEG", quality=80)
    except ObbError as error:
        return error
    return data.getvalue()


def _read_asset(name: str) -> str:
    return resources.files(__package__).joinpath("assets", name).read_text("utf-8")


def _bundle_modules(name: str, seen: set[str]) -> Iterator[str]:
    """The source of a JavaScript module without its imports, after the modules that it imports.

    Concatenated, they share one scope, so the page needs no further request.
    """
    seen.add(name)
    for imported in _IMPORT.findall(source := _read_asset(name)):
        if imported not in seen:
            yield from _bundle_modules(imported, seen)
    yield _IMPORT.sub("", source)
