"""What an evaluation protocol is: a value that holds every rule on which a score depends.

`verdicts.match_detections` runs its stages. The built-in protocols are listed in `protocols`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from obbtool.core.arrays import Floats, Indices, Mask
from obbtool.core.boxes import HBOX
from obbtool.core.classes import name_normaliser
from obbtool.core.coordinates import NeedsPixels
from obbtool.core.detections import Detections
from obbtool.core.errors import option, plural
from obbtool.core.values import FrozenStruct
from obbtool.evaluation.candidates import Candidates, Similarity
from obbtool.evaluation.curves import Average
from obbtool.evaluation.inputs import Inputs, as_hboxes
from obbtool.evaluation.matching import Judge, Matcher
from obbtool.ops.measures import BEV, above, at_least
from obbtool.ops.ordering import places_by_code

TEN_THRESHOLDS = tuple(percent / 100 for percent in range(50, 100, 5))
RANK_IN_GROUP = "rank in group"
"""The column that says how many detections of the same image and class score higher."""


class IgnoreRule(FrozenStruct, frozen=True):
    """A rule for which objects or detections do not count."""

    def apply(self, candidates: Candidates) -> int:
        """Flag the boxes that this rule ignores. Returns the number of boxes to warn about."""
        raise NotImplementedError

    def pixel_rules(self) -> tuple[NeedsPixels, ...]:
        """The parts of the rule that work only on coordinates in pixels."""
        return ()

    def settings(self) -> dict[str, Any]:
        """The rule as keys of `protocol` in the metrics JSON."""
        raise NotImplementedError

    def description(self) -> str:
        """The rule in a few words, for `Protocol.description`."""
        raise NotImplementedError

    def warning(self, count: int) -> str:
        """The warning about `count` boxes. It follows the protocol's name in a sentence."""
        return f"leaves out {plural(count, 'box')} because of this rule: {self.description()}."


class Difficult(IgnoreRule, frozen=True):
    """A difficult object need not be found, and a detection that matches it is ignored."""

    def apply(self, candidates: Candidates) -> int:
        candidates.ignored_objects |= candidates.inputs.truth.difficult
        return 0

    def settings(self) -> dict[str, Any]:
        return {"ignores_difficult": True}

    def description(self) -> str:
        return "difficult objects ignored"


class ThinObjects(IgnoreRule, frozen=True):
    """An object with a side under this many pixels is dropped, as if it were not labelled."""

    pixels: float

    def apply(self, candidates: Candidates) -> int:
        if self.pixel_rules()[0].should_skip(candidates.inputs.truth):
            return 0
        is_thin = candidates.objects.boxes.rectangles()[:, 2:4].min(axis=1) < self.pixels
        candidates.ignored_objects |= is_thin
        candidates.removed_objects |= is_thin
        return int(is_thin.sum())

    def pixel_rules(self) -> tuple[NeedsPixels, ...]:
        return (NeedsPixels(f"dropping objects under {self.pixels:g} pixels a side"),)

    def settings(self) -> dict[str, Any]:
        return {"least_side": self.pixels}

    def description(self) -> str:
        return f"objects under {self.pixels:g} pixels dropped"

    def warning(self, count: int) -> str:
        return f"drops {plural(count, 'object')} under {self.pixels:g} pixels wide."


class MaxDetections(IgnoreRule, frozen=True):
    """Only the highest-scoring detections of each image and class count. -1 is no limit."""

    count: int

    def apply(self, candidates: Candidates) -> int:
        ranks = places_by_code(candidates.ranking, candidates.detections.codes)
        candidates.columns[RANK_IN_GROUP] = ranks
        is_capped = ranks >= (len(ranks) if self.count < 0 else self.count)
        candidates.capped_detections |= is_capped
        candidates.ignored_detections |= is_capped
        return int(is_capped.sum())

    def settings(self) -> dict[str, Any]:
        return {"max_dets": self.count}

    def description(self) -> str:
        return f"at most {self.count:,} detections per image and class" if self.count >= 0 else ""

    def warning(self, count: int) -> str:
        return (
            f"scores only the {self.count:,} highest-scoring detections for each image and class, "
            f"which drops {plural(count, 'detection')}. Pass {option('max_dets', -1)} to score "
            "them all."
        )


class PairFilter(NamedTuple):
    """A test that a match must also pass, such as having the right text.

    A match that fails is a false positive, and still uses up its object.
    """

    description: str
    accepts: Callable[[Detections, Detections], Mask]
    """Takes the matched detections and their objects, row by row."""


class Credit(NamedTuple):
    """What each true positive adds to precision and to recall, if that is not 1."""

    description: str
    of: Callable[[Candidates, Indices, Indices], Floats]
    """Takes the true positives and their objects. Returns [2, n]: precision, then recall."""


class Table(NamedTuple):
    """A benchmark's standard table of metrics, and the extra runs of the matcher that it needs."""

    key: str
    """The table's key in the metrics JSON."""
    compute: Callable[[Any], dict[str, Any]]
    """Takes the `EvaluationState`, whose `parts` hold a tally for each subset and variant."""
    subsets: Mapping[str, IgnoreRule] = {}
    """Each adds one rule to the protocol. It reuses the overlaps and most of the matches."""
    variants: "Callable[[Protocol], Mapping[str, Protocol]] | None" = None
    """Gives changed copies of the protocol, each of which is run in full."""


class Protocol(FrozenStruct, frozen=True, kw_only=True):
    """Every rule that a score depends on."""

    name: str
    is_usual_for: Callable[[Detections], bool] | None = None
    """Whether ground truth is in this benchmark's format. If so, the protocol is suggested."""
    pairs_by_number: bool = False
    """Whether images are paired by the number in their names, if the names do not match."""
    needs_result_files: bool = False
    """Whether to leave out an image without a result file. If not, its objects are missed."""
    uses_bboxes: bool = True
    """Whether axis-aligned detections are compared with axis-aligned objects."""
    is_axis_aligned: bool = False
    """Whether that applies to the boxes that are being scored. `adapted_to` sets this."""
    classes: tuple[str, ...] = ()
    """If given, only these classes are scored, and a class without detections is left out."""
    check: Callable[[Inputs], None] | None = None
    """Refuses inputs that these rules cannot score. It sees all the images, and not one batch."""
    prepare: Callable[[Inputs], Inputs] | None = None
    """Checks the joined tables, and takes from them what the later stages need."""
    ignore: tuple[IgnoreRule, ...] = ()
    similarity: Similarity = Similarity()
    axis_aligned_similarity: Similarity | None = None
    """If given, it replaces `similarity` for axis-aligned detections."""
    thresholds: tuple[float, ...]
    class_thresholds: Mapping[str, tuple[float, ...]] = {}
    """Thresholds for particular classes, one in place of each of `thresholds`."""
    equality_passes: bool
    """Whether an overlap that equals the threshold is a match."""
    matcher: Matcher | Judge
    pair_filter: PairFilter | None = None
    credit: Credit | None = None
    average: Average
    averages: Mapping[str, Average] | None = None
    """The AP rules that the user may choose instead. None allows all."""
    table: Table | None = None
    name_map: "Callable[[Protocol], str] | None" = None
    """Gives the benchmark's name for its mAP, if it is not named after its thresholds."""
    caveat: str = ""
    """A sentence for the report, if its details cannot follow the protocol exactly."""
    expects_scores: bool = True
    """Whether mAP is the main metric. If not, F1 is, as in scene text."""
    mean_over: str = "labelled"
    unlabelled: str = "error"

    def at_thresholds(self, thresholds: tuple[float, ...]) -> "Protocol":
        return self.replace(thresholds=thresholds, class_thresholds={})

    def prepare_inputs(self, inputs: Inputs) -> Inputs:
        """The inputs as the later stages need them. A second call changes nothing."""
        if self.uses_bboxes and inputs.axis_aligned:
            inputs = inputs.replace(truth=as_hboxes(inputs.truth))
        return self.prepare(inputs) if self.prepare else inputs

    def adapted_to(self, inputs: Inputs) -> "Protocol":
        """The rules that apply to these detections and classes."""
        respell = name_normaliser(inputs.classes if self.class_thresholds else ())
        by_class = {respell(name): ious for name, ious in self.class_thresholds.items()}
        similarity = self.axis_aligned_similarity if inputs.axis_aligned else None
        return self.replace(
            is_axis_aligned=self.uses_bboxes and inputs.axis_aligned,
            similarity=similarity or self.similarity,
            class_thresholds=by_class,
        )

    def has_outlines_to_replace(self, truth: Detections) -> bool:
        """Whether axis-aligned detections would be scored against other boxes than these."""
        has_outlines = len(truth) > 0 and truth.geometry.kinds() != {HBOX}
        return self.uses_bboxes and has_outlines and not truth.geometry.is_3d

    def depends_on_kind(self, truth: Detections) -> bool:
        """Whether axis-aligned detections get other rules here than rotated ones."""
        return self.has_outlines_to_replace(truth) or self.axis_aligned_similarity is not None

    def for_any_kind(self) -> "Protocol":
        """The rules for rotated detections, applied to axis-aligned ones too."""
        return self.replace(uses_bboxes=False, axis_aligned_similarity=None)

    @property
    def map_name(self) -> str:
        """The name of the mean over the classes and thresholds, such as mAP50 or mAP50:95."""
        if self.name_map:
            return self.name_map(self)
        view = "BEV " if self.similarity.measure is BEV else ""
        if self.class_thresholds:
            return f"{view}mAP"
        percents = "/".join(f"{100 * threshold:g}" for threshold in self.thresholds)
        return f"{view}mAP{'50:95' if self.thresholds == TEN_THRESHOLDS else percents}"

    def with_max_dets(self, count: int | None) -> "Protocol":
        """None keeps the protocol's limit, and -1 removes it."""
        if count is None:
            return self
        others = [rule for rule in self.ignore if not isinstance(rule, MaxDetections)]
        # COCO's AR1 and AR10 need the ranks that the rule records, even without a limit.
        is_needed = count >= 0 or len(others) < len(self.ignore)
        return self.replace(ignore=(*others, MaxDetections(count))) if is_needed else self

    def cutoffs(self, classes: Sequence[str], precision: DTypeLike) -> Floats:
        """[thresholds, classes]: what an overlap must be strictly above."""

        def column(thresholds: tuple[float, ...]) -> list[float]:
            return [(at_least if self.equality_passes else above)(t, precision) for t in thresholds]

        cutoffs = np.tile(np.array(column(self.thresholds), precision)[:, None], len(classes) or 1)
        for code, name in enumerate(classes):
            if name in self.class_thresholds:
                cutoffs[:, code] = column(self.class_thresholds[name])
        return cutoffs

    def to_dict(self) -> dict[str, Any]:
        """The value of `protocol` in the metrics JSON."""
        settings = {
            "name": self.name,
            "iou": list(self.thresholds),
            "equality_passes": self.equality_passes,
            "matching": self.matcher.name,
            "ignores_difficult": False,
            "ap": self.average.name,
            "overlap": self.similarity.measure.name,
            "rectangles": self.similarity.rectangles,
            "dont_care": False,
            "least_side": 0,
            "max_dets": -1,
            "mean_over": self.mean_over,
            "unlabelled": self.unlabelled,
        }
        for rule in self.ignore:
            settings |= rule.settings()
        if self.is_axis_aligned:
            settings["axis_aligned"] = True
        if self.class_thresholds:
            settings["class_iou"] = {
                name: list(ious) for name, ious in self.class_thresholds.items()
            }
        if self.pair_filter:
            settings["pair_filter"] = self.pair_filter.description
        if self.credit:
            settings["credit"] = self.credit.description
        return settings

    def description(self) -> str:
        """All the rules in one line, which every report carries."""

        def format_thresholds(thresholds: tuple[float, ...]) -> str:
            if thresholds == TEN_THRESHOLDS:
                return "0.5 to 0.95 in steps of 0.05"
            return ", ".join(f"{threshold:g}" for threshold in thresholds)

        passes = ">=" if self.equality_passes else ">"
        parts = [f"{self.similarity.measure.title} {passes} {format_thresholds(self.thresholds)}"]
        parts += [
            f"{format_thresholds(ious)} for {name}" for name, ious in self.class_thresholds.items()
        ]
        if self.is_axis_aligned:
            parts.append("on axis-aligned boxes")
        elif self.similarity.rectangles:
            parts.append("on minimum-area rectangles")
        parts.append(self.matcher.description)
        parts += [stage.description for stage in (self.pair_filter, self.credit) if stage]
        parts.append(self.average.description)
        if not self.to_dict()["ignores_difficult"]:
            parts.append("difficult objects counted")
        parts += filter(None, (rule.description() for rule in self.ignore))
        if self.unlabelled != "error":
            treatment = "skipped" if self.unlabelled == "skip" else "as background"
            parts.append(f"unlabelled images {treatment}")
        return f"Protocol {self.name}: {'; '.join(parts)}"
