"""In every format, one more row never changes how another is read, and a pipe changes nothing."""

import json

import pytest
from click.testing import CliRunner

import obbtool
from obbtool.cli import cli
from obbtool.io.formats import registry

import specimens
from specimens import CLASSES, OPTIONS, SIZE, Specimen

pytestmark = pytest.mark.filterwarnings("ignore::obbtool.ObbWarning")
each_format = pytest.mark.parametrize("format", specimens.FILES)

ODD = {
    "speck": Specimen(3, 1, 0.5, [0.5, 0.5, 0.2, 0.1, 0.0]),
    "a little over 1": Specimen(3, 1, 0.5, [3.0, 3.0, 2.2, 1.0, 0.0]),
    "ordinary": Specimen(3, 1, 0.5, [500.0, 500.0, 40.0, 20.0, 0.0]),
    "beyond the image": Specimen(3, 1, 0.5, [4100.0, 500.0, 40.0, 20.0, 0.0]),
    "as far as a map": Specimen(3, 1, 0.5, [5e5, 5e6, 40.0, 20.0, 0.0]),
    "collapsed": Specimen(3, 1, 0.5, [0.0, 0.0, 0.0, 0.0, 0.0]),
    "many turns": Specimen(3, 1, 0.5, [500.0, 500.0, 40.0, 20.0, 45.0]),
    "class 0": Specimen(3, 0, 0.5, [500.0, 500.0, 40.0, 20.0, 0.0]),
    "a class too many": Specimen(3, 3, 0.5, [500.0, 500.0, 40.0, 20.0, 0.0]),
    "a percentage": Specimen(3, 1, 87.0, [500.0, 500.0, 40.0, 20.0, 0.0]),
    "in a file of its own": Specimen(4, 1, 0.5, [0.5, 0.5, 0.2, 0.1, 0.0]),
}
IDS_OR_INDICES = "coco-bbox5", "mmrotate", "ultralytics"


def meaning(format, rows, folder, **options):
    """What was read of each row, or None if reading stopped."""
    try:
        table = obbtool.read(specimens.save(format, rows, folder), **options)
    except obbtool.ObbError:
        return None
    scores = [None] * len(table) if table.scores is None else table.scores.tolist()
    boxes = [table[row].boxes.tolist() for row in range(len(table))]
    return list(zip(table.images.tolist(), table.labels.tolist(), scores, boxes, strict=True))


def test_every_format_has_a_specimen():
    assert specimens.FILES.keys() == registry.FORMATS.keys()


@each_format
def test_an_ordinary_file_needs_no_option(format):
    rows = specimens.make_objects(0)
    path, options = specimens.save(format, rows, "in"), OPTIONS.get(format, {})
    declared, found = obbtool.read(path, format=format, **options), obbtool.read(path, **options)
    assert (len(found), len(set(found.images.tolist()))) == (12, 1 if format == "npy" else 3)
    assert found.boxes.tolist() == declared.boxes.tolist()


@each_format
@pytest.mark.parametrize("scale", [1, 1 / SIZE], ids=["pixels", "within 0 to 1"])
@pytest.mark.parametrize("options", [{}, {"image_size": (SIZE, SIZE), "classes": CLASSES}])
def test_one_more_row_changes_no_other(format, scale, options):
    rows = [row.scaled(scale) for row in specimens.make_objects(len(format), 6) if row.label]
    options = options | OPTIONS.get(format, {})
    alone = meaning(format, rows, "alone", **options)
    if alone is None:  # Then one more row may prove what they mean, as a class 0 does.
        assert format in (IDS_OR_INDICES if options.get("classes") else ()) or scale < 1
        return
    for number, (name, odd) in enumerate(ODD.items()):
        if with_it := meaning(format, [*rows, odd], f"with{number}", **options):
            assert all(row in with_it for row in alone), name


def outcome(*arguments, stdin=b""):
    done = CliRunner().invoke(cli, arguments, stdin, catch_exceptions=False)
    return done.exit_code, done.stdout


def results(*arguments):
    """A command's exit status, and its records or its metrics."""
    status, printed = outcome(*arguments)
    if arguments[0] != "eval" or status:
        return status, [json.loads(line) for line in printed.splitlines()]
    return status, json.loads(printed)


COMMANDS = (
    "nms {} --iou 0.3",
    f"convert {{}} --image-size {SIZE}x{SIZE} --classes {','.join(CLASSES)}",
    *(
        f"eval {sides} --protocol {protocol} --json"
        for sides in ("coco/a.json {}", "dota {}", "{} jsonl/a.jsonl", "{} ultralytics/a.json")
        for protocol in ("dota", "coco")
    ),
    "eval kitti {} --protocol kitti --json",
)


@each_format
@pytest.mark.parametrize("doubt", ["none", "unit", "class numbers"])
def test_a_pipe_changes_nothing(format, doubt):
    rows = specimens.make_objects(len(format))
    for other in "coco", "dota", "jsonl", "ultralytics", "kitti":
        specimens.save(other, rows[::2], other)
    if doubt == "unit":
        rows = [row.scaled(1 / SIZE) for row in rows]
    elif doubt == "class numbers":
        rows = [row for row in rows if row.label]
    path = specimens.save(format, rows, "in")
    flags = [f"--{key}={value}" for key, value in OPTIONS.get(format, {}).items()]
    if flags:
        assert outcome("convert", path, *flags, "-o", "told.jsonl")[0] == 0
        path = "told.jsonl"
    direct = [results(*command.format(path).split()) for command in COMMANDS]
    assert doubt != "none" or not all(status for status, _ in direct)
    for through in "jsonl", "csv", "parquet", "npz":
        assert outcome("convert", path, "-o", f"piped.{through}")[0] == 0
        for command, expected in zip(COMMANDS, direct, strict=True):
            assert results(*command.format(f"piped.{through}").split()) == expected, (
                through,
                command,
            )
