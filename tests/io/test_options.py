"""The options of `read` and `write` are declared once, and checked before any input is read."""

import inspect
import re

import pytest

import obbtool
from obbtool.core.boxes import ANGLE_ALIASES, ANGLE_UNITS
from obbtool.core.errors import OptionError
from obbtool.io.options import READ_KEYWORDS


def test_every_keyword_of_read_is_a_reading_option():
    assert list(inspect.signature(obbtool.read).parameters) == ["path", *READ_KEYWORDS]


@pytest.mark.parametrize("function", [obbtool.read, obbtool.write])
def test_the_documented_angle_conventions_are_complete(function):
    (choices,) = re.findall(r"angle : \{(.*)\}", function.__doc__)
    assert re.findall(r'"(.*?)"', choices) == [*ANGLE_UNITS, *ANGLE_ALIASES]


@pytest.mark.parametrize(
    "keywords",
    [
        {"format": "jpeg"},
        {"first_class_id": -1},
        {"first_class_id": 1.5},
        {"image_size": (0.5, 100)},
        {"image_size": (100, 2e9)},
    ],
    ids=str,
)
def test_a_bad_reading_option_is_refused_before_reading(keywords):
    with pytest.raises(OptionError):
        obbtool.read("missing.jsonl", **keywords)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"decimals": 309}, "^decimals is 309"),
        ({"score_decimals": -309}, "score_decimals is -309"),
        ({"angle_decimals": 1.5}, "angle_decimals is 1.5"),
        ({"format": "cvat"}, "read but not written"),
        ({"angle": "turns"}, "angle convention"),
        ({"existing": "keep"}, "existing files"),
    ],
)
def test_a_bad_writing_option_is_refused_before_reading(keywords, message):
    with pytest.raises(OptionError, match=message):
        obbtool.write("missing.jsonl", "out.jsonl", **keywords)
