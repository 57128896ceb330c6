"""The manual's new format and new protocol work with no other change."""

import re
import sys
from types import ModuleType

import pytest

import obbtool
from obbtool.evaluation.protocols import PROTOCOLS
from obbtool.io.formats import registry

import scenes

PAGE = (scenes.ROOT / "docs/extending.md").read_text("utf-8")
FORMAT_CODE, PROTOCOL_CODE = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def test_the_format_is_recognised_in_a_folder(monkeypatch, save):
    module = ModuleType("obbtool.io.formats.signs")
    exec(FORMAT_CODE, vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    (line,) = re.findall(r'`"signs": (.*?)`', PAGE)
    monkeypatch.setitem(registry.FORMATS, "signs", eval(line, vars(registry)))
    save("set/a.xml", '<signs>\n<sign type="stop" cx="9" cy="9" w="4" h="2" angle="-90"/></signs>')
    signs = obbtool.read("set", angle="deg-ccw")
    assert (signs.images.tolist(), signs.labels.tolist()) == (["a"], ["stop"])
    assert obbtool.convert(signs, "hbox").boxes[0] == pytest.approx([8, 7, 10, 11])


def test_the_protocol_has_thresholds_by_class_and_checks_the_text(monkeypatch):
    exec(PROTOCOL_CODE, names := {})
    monkeypatch.setitem(PROTOCOLS, "signs", names["SIGNS"])
    truth = {
        "boxes": [[x, 0, x + 10, 10] for x in (0, 20, 40, 60)],
        "labels": ["stop", "stop", "exit", "exit"],
        "extras": {"text": list("abcd")},
    }
    # IoUs of 0.8, 0.6, 0.6 and 1. The fourth misreads its sign, which the fifth then cannot have.
    found = {
        "boxes": [
            [0, 0, 8, 10],
            [20, 0, 26, 10],
            [40, 0, 46, 10],
            [60, 0, 70, 10],
            [60, 0, 70, 10],
        ],
        "scores": [0.9, 0.8, 0.7, 0.6, 0.5],
        "labels": ["stop", "stop", "exit", "exit", "exit"],
        "extras": {"text": list("abcxd")},
    }
    tables = [obbtool.Detections.from_arrays(**side) for side in (truth, found)]
    result = obbtool.evaluate(*tables, protocol="signs")
    assert (result.verdicts.extras["verdict"][:5] == "hit").tolist() == [
        True,
        False,
        True,
        False,
        False,
    ]
    assert (result.map, result.to_dict()["protocol"]["class_iou"]) == (0.5, {"stop": [0.7]})
    assert "0.7 for stop; on axis-aligned boxes; COCO-style matching; with the right text" in str(
        result
    )
    result.save("report.html")
    (evaluator := obbtool.Evaluator("signs")).update(truth, found)
    assert evaluator.compute().map == 0.5
    evaluator.update(truth, {"boxes": []})
    assert evaluator.compute().map == 0.25
