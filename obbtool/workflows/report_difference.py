"""What `diff` found, as tables."""

from typing import Any

from obbtool.core.errors import counted
from obbtool.io.results.model import Block, Section, figure


def difference_blocks(found: dict[str, Any], decimals: int | None) -> list[Block]:
    def box(own: dict[str, Any] | None) -> str:
        if own is None:
            return "-"
        score = None if own["score"] is None else figure(own["score"], decimals)
        return " ".join(
            str(word) for word in (own["label"], own.get("text"), score) if word is not None
        )

    limits = found["tolerances"]
    counts = {
        "in A": "boxes_a",
        "in B": "boxes_b",
        f"matched, at IoU >= {limits['min_iou']:g}": "matched",
        "  with another class": "class_changes",
        f"  with a score off by over {limits['score_tolerance']:g}": "score_changes",
        **({"  with another text": "text_changes"} if found["text_changes"] else {}),
        "only in A": "only_a",
        "only in B": "only_b",
    }
    spreads = [
        [name, *(figure(value, decimals) for value in found[key].values())]
        for name, key in (("score drift", "score_drift"), ("IoU", "iou"))
    ]
    cases = [
        [
            f"{case['kind']}: {(case['a'] or case['b'])['place']}",
            *map(box, (case["a"], case["b"])),
            figure(case["iou"], decimals),
        ]
        for case in found["worst"]
    ]
    sections = [
        Section(
            "", ["boxes", "count"], [[name, f"{found[key]:,}"] for name, key in counts.items()]
        ),
        Section("", ["matched boxes", "min", "median", "max"], spreads if found["matched"] else []),
        Section("The worst of each kind", ["case", "A", "B", "IoU"], cases),
    ]
    total = found["matched"] + found["only_a"] + found["only_b"]
    share = f"{round(found['changed'] * total):,} of {counted(total, 'box')} changed"
    allowed = f", and {100 * limits['max_changed']:g}% may" if limits["max_changed"] else ""
    verdict = f"A and B {'agree' if found['agrees'] else 'differ'}: {share}{allowed}."
    return [*(section for section in sections if section.rows), verdict]
