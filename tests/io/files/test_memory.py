"""An input that cannot fit is refused early, and one that can leaves nothing behind."""

import gc
from pathlib import Path
from xml.etree.ElementTree import Element

import pytest

import obbtool
from obbtool.core import errors
from obbtool.io import selections

import scenes


@pytest.fixture
def little_memory(monkeypatch):
    """Pretend that only this many bytes are free, and record the sizes that are checked."""

    def shrink(free):
        asked = []
        monkeypatch.setattr(
            errors, "fits_in_memory", lambda size: asked.append(size) or size < free
        )
        monkeypatch.setattr(selections, "ALWAYS_FITS", 50_000)
        monkeypatch.setattr("obbtool.io.files.source._HEAD_BYTES", 3000)
        monkeypatch.setattr("obbtool.io.files.source._CHUNK_BYTES", 10_000)
        monkeypatch.setattr("obbtool.io.formats.parquet._BATCH_ROWS", 200)
        return asked

    return shrink


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet", "a.json"])
def test_the_start_of_a_file_shows_that_it_cannot_fit(name, rng, run, little_memory):
    boxes, scores = scenes.crowd(rng, 2000)
    obbtool.write(obbtool.Detections.from_arrays(boxes.round(2), scores=scores), name)
    asked = little_memory(900_000)
    message = run("nms", name, "-o", "kept.jsonl", status=1).stderr
    assert "--scheduler local" in message
    assert len(set(asked)) == 1
    assert not Path("kept.jsonl").exists()
    little_memory(1_600_000)
    assert len(obbtool.read(name)) == 10_000


def test_a_pipe_is_refused_before_it_fills_the_memory(run, little_memory):
    little_memory(200_000)
    lines = scenes.jsonl({"hbox": [0, 0, 1, 1], "score": 1}) * 10_000
    assert "--scheduler" in run("nms", "-", stdin=lines, status=1).stderr


def test_xml_trees_are_freed_without_the_collector(save):
    def elements():
        return sum(type(item) is Element for item in gc.get_objects())

    box = "<bndbox><xmin>0</xmin><ymin>0</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    for name in "abc":
        save(f"labels/{name}.xml", f"<annotation><object>{box}</object></annotation>")
    gc.collect()
    gc.disable()
    try:
        before = elements()
        assert len(obbtool.read("labels")) == 3
        assert elements() == before
    finally:
        gc.enable()
