"""A page as one file, or as a folder with its pictures. There is no build step."""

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
from obbtool.core.errors import ObbError, counted, printable, warn, worded
from obbtool.core.names import Names
from obbtool.io.files.sink import staged_folder
from obbtool.io.images.backdrops import Backdrop, Outlines, on_backdrops
from obbtool.io.images.pixels import Pixels, in_parallel
from obbtool.io.results.model import Best, Link

# JOINED from evaluation.explorer.pictures: The pictures of a page, as JPEG: within it up to a
# budget, or all beside it.


BUDGET = 15_000_000
"""The bytes of embedded pictures. With the rest of the page, that passes most mail servers."""
EMBEDDED_SIDE, FOLDER_SIDE = 2048, 8192

Sources = dict[int, str]
"""The URL of each picture, by the number of its image."""


def embedded(paths: Mapping[int, Path]) -> tuple[Sources, str]:
    """As many as fit, in the order given; and a remark that says what was left out."""
    sources, room, left_out = {}, BUDGET, 0
    with closing(_encoded(paths, EMBEDDED_SIDE)) as each:
        for done, (number, data) in enumerate(each):
            source = f"data:image/jpeg;base64,{base64.b64encode(data).decode()}"
            if (room := room - len(source)) < 0:
                left_out = len(paths) - done
                break
            if data:
                sources[number] = source
    remark = f"Pictures are reduced to at most {EMBEDDED_SIDE:,} pixels a side." if sources else ""
    if left_out:
        folder = worded(command_line="-o report/", python='save("report/")')
        lack = (
            f"One file holds {BUDGET / 1e6:g} MB of pictures, so this page has the "
            f"{len(sources):,} with the most mistakes, and leaves out "
            f"{counted(left_out, 'picture')}. {folder} writes a folder with them all."
        )
        progress.note(lack)
        remark = f"{lack} {remark}"
    return sources, remark


def written(paths: Mapping[int, Path], folder: Path) -> tuple[Sources, str]:
    sources = {}
    for number, data in _encoded(paths, FOLDER_SIDE):
        (folder / file_name(number)).write_bytes(data)
        if data:
            sources[number] = file_name(number)
    return (
        sources,
        f"Pictures are reduced to at most {FOLDER_SIDE:,} pixels a side." if sources else "",
    )


def file_name(number: int) -> str:
    return f"picture-{number}.jpeg"


def _encoded(paths: Mapping[int, Path], side: int) -> Generator[tuple[int, bytes], None, None]:
    """A picture that cannot be read is empty, and named in a warning."""
    calls = (partial(_as_jpeg, path, side) for path in paths.values())
    threads = getattr(get_backend("cpu"), "threads", 1)
    with (
        progress.stage("Encoding the pictures", len(paths)) as stage,
        in_parallel(calls, threads) as results,
    ):
        for number, result in zip(paths, results, strict=True):
            stage.done += 1
            if isinstance(result, ObbError):
                warn(f"{result} Until then, only its boxes are drawn.")
            yield number, b"" if isinstance(result, ObbError) else result


def _as_jpeg(path: Path, side: int) -> bytes | ObbError:
    try:
        Pixels(path).reduced(side).save(data := io.BytesIO(), "JPEG", quality=80)
    except ObbError as error:
        return error
    return data.getvalue()


# JOINED from evaluation.explorer.cases: The boxes of a page, as compressed columns that
# `assets/data.js` reads.


STEPS_A_BOX = 256
"""Coordinates are whole steps, of which a typical box is this many across."""
_FARTHEST = 2**30 - 1


class Cases:
    """Each box's outline and image, and whatever other columns a page gives it."""

    def __init__(
        self, truth: Detections, shapes: Sequence[BoxColumn], images: Names, mistakes: Indices
    ) -> None:
        """The first shapes are the ground truth's. `mistakes` counts those of each image."""
        self._outlines, self._backdrops = on_backdrops(Outlines.of(shapes), images, truth)
        self._mistakes = mistakes
        self.columns: dict[str, NDArray[Any]] = {}
        self._facets: dict[str, list[str]] = {}
        self.add_facet("image", images.table, images.codes)

    def add_facet(self, key: str, names: Sequence[object], codes: Indices) -> None:
        """A column that the list can be filtered by. A box with the code -1 has no value."""
        self._facets[key], self.columns[key] = [printable(str(name)) for name in names], codes

    def by_interest(self) -> dict[int, Path]:
        """The pictures by their images' numbers, those with the most mistakes first."""
        order = np.argsort(-self._mistakes, kind="stable").tolist()
        return {number: path for number in order if (path := self._backdrops[number].path)}

    def to_dict(self, sources: Mapping[int, str]) -> dict[str, Any]:
        bounds = self._outlines.bounds()
        sizes = (bounds[:, 2:] - bounds[:, :2]).max(axis=1)
        step = np.median(sizes[sizes > 0]) / STEPS_A_BOX if sizes.any() else 1.0
        frames = np.array([_frame(own, bounds, step) for own in self._backdrops]).reshape(-1, 4)

        def in_steps(lengths: Floats) -> Indices:
            return np.asarray((lengths / step).clip(-_FARTHEST, _FARTHEST).round(), np.int64)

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
        each = enumerate(in_steps(frames[:, 2:]).clip(1).tolist())
        return {
            "facets": self._facets,
            "images": [{"width": w, "height": h, "picture": sources.get(n)} for n, (w, h) in each],
            "columns": {key: _packed(own) for key, own in (self.columns | geometry).items()},
        }


def _frame(backdrop: Backdrop, bounds: Floats, step: float) -> Sequence[float]:
    """The left, top, width and height of an image: its own if known, else round its boxes."""
    own = bounds[backdrop.rows]
    own = own[(own[:, 2:] > own[:, :2]).any(axis=1)]  # KITTI puts its regions far off, as points.
    if backdrop.size or not len(own):
        return 0, 0, *(backdrop.size or [STEPS_A_BOX * step] * 2)
    low, high = own[:, :2].min(axis=0), own[:, 2:].max(axis=0)
    margin = 0.03 * (high - low).max() + step
    return *(low - margin), *(high - low + 2 * margin)


def _packed(column: NDArray[Any]) -> dict[str, Any]:
    """Each value's first bytes come first, then the second ones, which deflates far better."""
    name, dtype = ("float64", "<f8") if column.dtype.kind == "f" else ("int32", "<i4")
    values = column.astype(dtype)
    planes = values.view(np.uint8).reshape(len(values), values.itemsize).T
    return {"type": name, "deflated": zlib.compress(planes.tobytes(), 4)}


# JOINED from evaluation.explorer.document: A page as one file, or as a folder with its pictures.
# There is no build step.


INDEX = "index.html"
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(\w+\.js)";\n', re.MULTILINE)


class Page(NamedTuple):
    name: str
    """That of its template and of its script, among the assets."""
    values: Mapping[str, Any]
    """For the template."""
    cases: Cases
    facts: Mapping[str, Any]
    """For the script."""

    def as_text(self) -> str:
        return self._rendered(*embedded(self.cases.by_interest()), "data:")

    def write_folder(self, target: FilePath) -> None:
        """An earlier report there is replaced. Any other page of that name is not."""
        index = Path(target, INDEX)
        if index.is_file() and b'name="generator" content="obbtool' not in index.read_bytes():
            raise ObbError(f"{index} is not a report, and would be lost. Choose another folder.")
        wanted = self.cases.by_interest()
        with staged_folder(target, [INDEX, *map(file_name, wanted)]) as staging:
            sources, remark = written(wanted, staging)
            page = self._rendered(sources, remark, "'self' file:")
            (staging / INDEX).write_text(page, "utf-8")

    def _rendered(self, sources: Mapping[int, str], remark: str, allowed: str) -> str:
        environment = Environment(
            loader=FunctionLoader(_asset),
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
        script = "".join(_modules(f"{self.name}.js", set()))
        digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        data = msgspec.json.encode({**self.cases.to_dict(sources), **self.facts}).decode()
        return environment.get_template(f"{self.name}.html").render(
            **self.values,
            version=__version__,
            policy=f"default-src 'none'; img-src {allowed}; style-src 'unsafe-inline'; "
            f"script-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'",
            pictures=remark,
            style=_asset("style.css"),
            data=data.replace("<", r"\u003c"),  # No name can then end the element that holds it.
            script=script,
        )


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath("assets", name).read_text("utf-8")


def _modules(name: str, seen: set[str]) -> Iterator[str]:
    """A module after those that it imports. Joined, they share one scope, and need no request."""
    seen.add(name)
    for imported in _IMPORT.findall(source := _asset(name)):
        if imported not in seen:
            yield from _modules(imported, seen)
    yield _IMPORT.sub("", source)
