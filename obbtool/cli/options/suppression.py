"""What `nms` and `merge` share: their options, and the way from inputs to output."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from obbtool import progress
from obbtool.backends import Backend
from obbtool.cli.options import config, types
from obbtool.cli.options import shared as options
from obbtool.detections import Detections
from obbtool.errors import ObbError, counted, listed
from obbtool.files.sink import is_stream, write_file
from obbtool.formats import registry
from obbtool.formats.base import ReadOptions
from obbtool.formats.reading import read_sources
from obbtool.formats.shared.text_lines import index_or_name
from obbtool.ops.overlap.measures import MODES
from obbtool.ops.suppression.rules import METHODS, NmsRules

if TYPE_CHECKING:
    from obbtool.cluster.tasks import Scheduler

_NUMBERING = "coco", "coco-bbox5", "npy", "yolo"
"""The formats that hold no class names."""

inputs = click.argument("paths", metavar="DETS...", nargs=-1, required=True, type=types.PATH)


@dataclass(frozen=True)
class Job:
    """One run of either command, as its options describe it."""

    paths: tuple[str, ...]
    reading: ReadOptions
    rules: dict[str, Any]
    """Keywords for `suppress`."""
    backend: Backend
    output: options.Output
    padded_format: str | None
    scheduler: "Scheduler | None"

    def run(self, suppress: Callable[..., Detections], files_are_images: bool = False) -> None:
        reading = replace(self.reading, files_are_images=files_are_images)
        if self.scheduler:
            self._run_on(self.scheduler, partial(suppress, **self.rules), reading)
            return
        is_ensemble = self.rules["method"] == "fuse" and len(self.paths) > 1
        sources = [[path] for path in self.paths] if is_ensemble else [list(self.paths)]
        given = [read_sources(paths, reading) for paths in sources]
        kept = suppress(given, **self.rules, backend=self.backend)
        if self.padded_format:
            from obbtool.formats.shared import arrays, padded

            rounded = self.output.decimals.apply(kept, as_text=self.padded_format != "npy")
            rows = padded.as_padded(rounded, self.rules["keep_top_k"])
            write_file(self.output.path, arrays.encode_array(rows, self.padded_format))
        else:
            self.output.write(kept)
        progress.note(f"Kept {len(kept):,} of {counted(sum(map(len, given)), 'detection')}.")

    def _run_on(
        self, scheduler: "Scheduler", suppress: Callable[..., Detections], reading: ReadOptions
    ) -> None:
        from obbtool.cluster.suppression import suppress_shards
        from obbtool.cluster.tasks import shards_of

        name = self.output.format or "jsonl"
        suffix = ".zip" if registry.named(name).split else registry.FORMATS[name].suffix
        write, shards = replace(self.output, format=name).writer(), shards_of(self.paths, reading)
        if name in _NUMBERING:
            write = partial(_write_numbered, name, write)
        suppress_shards(scheduler, shards, suppress, write, self.output.path, suffix)


def _write_numbered(
    format: str, write: Callable[[Detections, str], None], shard: Detections, path: str
) -> None:
    known = shard.facts.class_list
    if unlisted := [n for n in shard.labels.used() if isinstance(n, str) and n not in known]:
        raise ObbError(
            f"{format} holds classes as numbers, which would differ from shard to shard. Pass "
            f"--classes with all the names, such as {listed(unlisted, 3)}, or write JSON Lines."
        )
    write(shard, path)


def _take_job(values: dict[str, Any]) -> None:
    paths, reading, output = (values.pop(name) for name in ("paths", "reading", "output"))
    scores, is_padded = values.pop("scores"), values.pop("padded")
    options.check_stdin_is_read_once([*paths, scores])
    if scores is not None and len(paths) > 1:
        raise click.UsageError("--scores goes with one file of boxes. For several, use NPZ files.")

    rules = {field.name: values.pop(field.name) for field in fields(NmsRules)}
    with options.as_usage():
        NmsRules(**rules)
    rules |= {
        key: values.pop(key)
        for key in ("keep_top_k", "class_agnostic", "across_images", "pixel_inclusive")
    }
    for key, overall in (
        ("class_iou", "iou_threshold"),
        ("class_score_threshold", "score_threshold"),
    ):
        # A flag for all classes outranks a config's thresholds for some.
        own, is_outranked = (
            values.pop(key),
            config.is_flagged(overall) and not config.is_flagged(key),
        )
        rules[key] = dict(own) if own and not is_outranked else None
    if is_padded and rules["keep_top_k"] < 0:
        raise click.UsageError("--padded needs --keep-top-k, the number of rows for each image.")
    if scheduler := values.pop("scheduler"):
        if is_padded or scores or rules["across_images"]:
            raise click.UsageError(
                "--scheduler cannot go with --across-images, --padded or --scores."
            )
        if is_stream(output.path) or Path(output.path).suffix.lower() in (
            *registry.SUFFIXES,
            ".zip",
        ):
            raise click.UsageError(
                "--scheduler writes a file for each shard. Name a folder, as in -o kept/."
            )
    elif not is_padded:
        output.check_names_a_table()

    label = values.pop("background_label")
    background = -1 if label in (None, "-1") else index_or_name(label)
    reading = replace(
        reading,
        scores=scores,
        score_floor=None if rules["class_score_threshold"] else rules["score_threshold"],
    )
    if isinstance(background, int):
        reading = replace(reading, background=background + (reading.first_class_id or 0))
        background = dict(enumerate(reading.classes or ())).get(background, background)
    rules["background_label"] = background
    padded_format = output.array_format() if is_padded else None
    values["job"] = Job(
        paths, reading, rules, values.pop("backend"), output, padded_format, scheduler
    )


def job(default_iou: float) -> options.Decorator:
    """Every option of NMS, with those of input, output and backend, as one `Job`."""
    own = (
        click.option(
            "--iou",
            "iou_threshold",
            type=types.Number(-1, 1),
            default=default_iou,
            show_default=True,
            help="Suppress where the overlap is strictly above this.",
        ),
        click.option(
            "--method",
            type=click.Choice(METHODS),
            default=METHODS[0],
            show_default=True,
            help="Drop the loser; drop it even if the winner was dropped too; lower its score; or "
            "average it into the winner, with several inputs as an ensemble.",
        ),
        click.option(
            "--mode",
            type=click.Choice(MODES),
            default=MODES[0],
            show_default=True,
            help="Divide the shared area by the union, by the loser's area, or by the smaller "
            "area, which suits boxes cut at tile edges. probiou is Ultralytics' measure.",
        ),
        click.option(
            "--sigma",
            type=types.Positive(),
            default=NmsRules.sigma,
            show_default=True,
            help="soft-gaussian scales a score by exp(-overlap² / sigma).",
        ),
        click.option(
            "--eta",
            type=types.Number(0),
            default=NmsRules.eta,
            help="After each kept box, scale a threshold that is above 0.5 by this.  [default: 1]",
        ),
        click.option(
            "--score-threshold",
            type=types.Number(),
            help="Drop the detections that do not score above this: first, and after soft decay.",
        ),
        click.option(
            "--class-iou",
            type=types.CommaList(types.Assignment(types.Number(-1, 1), "ship=0.3")),
            help="Some classes' own --iou, as in ship=0.3,harbor=0.5.",
        ),
        click.option(
            "--class-score-threshold",
            type=types.CommaList(types.Assignment(types.Number(), "ship=0.3")),
            help="Some classes' own --score-threshold.",
        ),
        click.option(
            "--nms-top-k",
            type=types.LIMIT,
            default=-1,
            metavar="K",
            help="Let only the K best of each image and class compete.  [default: -1, all]",
        ),
        click.option(
            "--keep-top-k",
            type=types.LIMIT,
            default=-1,
            metavar="K",
            help="Keep only the K best survivors of each image.  [default: -1, all]",
        ),
        click.option(
            "--background-label",
            metavar="CLASS",
            help="Drop this class, by index or name.  [default: -1, none]",
        ),
        click.option(
            "--class-agnostic/--no-class-agnostic",
            help="Let different classes suppress each other.",
        ),
        click.option(
            "--across-images/--no-across-images",
            help="Let different images suppress each other, as overlapping scenes of a map should.",
        ),
        click.option(
            "--pixel-inclusive/--no-pixel-inclusive",
            help="Take an hbox to be x2 - x1 + 1 wide, as Paddle's normalized=false does.",
        ),
        click.option(
            "--scores",
            type=types.INPUT,
            metavar="FILE",
            help="Scores [B, C, M] for boxes [B, M, size], or [M, C] for boxes [M, C, size].",
        ),
        click.option(
            "--padded/--no-padded",
            help="Write an array [B, keep-top-k, 2 + size]: class, score and box, or -1. It "
            "needs --keep-top-k.",
        ),
    )
    return options.stack(
        *own,
        options.output(),
        options.reading,
        options.scheduler,
        options.backend,
        options.bundle(_take_job),
    )
