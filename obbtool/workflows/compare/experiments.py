"""What `compare` and `tune` found, as tables."""

from typing import Any

from obbtool.core.errors import counted
from obbtool.io.results.model import Block, Section, figure, signed
from obbtool.workflows.compare import runs

_BAR = 20


def comparison_blocks(found: dict[str, Any], decimals: int | None) -> list[Block]:
    if len(found["runs"]) > 2:
        return [runs.classes_by_runs(found, decimals), *runs.verdicts(found)]

    def row(name: str, entry: dict[str, Any]) -> list[str]:
        interval = " to ".join(signed(end, decimals) for end in entry["interval"] or ()) or "-"
        sides = (figure(entry[key], decimals) for key in "ab")
        return [name, *sides, signed(entry["difference"], decimals), interval]

    header = ["class", "A", "B", "B - A", "95% interval"]
    title, name = ("AP", "mAP") if found["figure"] == "map" else ("F1", "all")
    rows = [row(*item) for item in found["classes"].items()]
    sections = [Section(title, header, rows, row(name, found))]
    if changed := [
        [str(e["image"]), f"{e['a']:,}", f"{e['b']:,}"] for e in found["changed_images"]
    ]:
        remark = (
            "False positives and false negatives together, each detector at the score of its best "
            "F1."
        )
        sections.append(
            Section("The images that changed most", ["image", "A", "B"], changed, None, remark)
        )
    verdict = runs.verdict(found, found, "B", "A")
    return [*sections, f"{verdict}, by {runs.basis(found)}.{runs.caution(found)}"]


def tuning_blocks(found: dict[str, Any], decimals: int | None) -> list[Block]:
    goal, chosen = found["goal"], found["chosen"]
    low, high = (pick(point[goal] for point in found["curve"]) for pick in (min, max))

    def row(point: dict[str, Any]) -> list[str]:
        length = 1 + round((_BAR - 1) * (point[goal] - low) / (high - low or 1))
        mark = "*" if point["iou"] == chosen["iou"] else ""
        figures = (figure(point[key], decimals) for key in ("map", "f1"))
        return [f"{point['iou']:<5g}{mark:1} {'#' * length}", *figures, _score_threshold(point)]

    def outcome(name: str, part: dict[str, Any]) -> list[str]:
        figures = (
            figure(part[when][key], decimals)
            for key in ("map", "f1")
            for when in ("before", "after")
        )
        return [f"{name} ({counted(part['images'], 'image')})", *figures]

    curve = list(map(row, found["curve"]))
    sections = [
        Section(
            "NMS threshold, on the images to choose on",
            ["iou", "mAP", "best F1", "at scores above"],
            curve,
        )
    ]
    if rows := [
        [name, f"{own['iou']:g}", _score_threshold(own)] for name, own in chosen["classes"].items()
    ]:
        sections.append(Section("By class", ["class", "iou", "scores above"], rows))
    parts = [outcome("chosen on", found["choosing"]), outcome("held out", found["held_out"])]
    title = f"Beside the usual threshold of {found['usual']['iou']:g}"
    sections.append(Section(title, ["images", "mAP", "tuned", "F1", "tuned"], parts))
    return [*sections, gain(found, decimals)]


def gain(found: dict[str, Any], decimals: int | None) -> str:
    goal, held = found["goal"], found["held_out"]
    before, after = held["before"][goal], held["after"][goal]
    if before is None:
        return "The held-out images have no objects that count, so no gain can be shown."
    name = "mAP" if goal == "map" else "F1"
    advice = " The usual settings did better there." if after < before else ""
    images = counted(held["images"], "held-out image")
    return f"On {images}, {name} changes by {signed(after - before, decimals)}.{advice}"


def _score_threshold(setting: dict[str, Any]) -> str:
    return "any" if setting["score_threshold"] is None else str(setting["score_threshold"])
