"""A command that writes either keeps what was there, or stops."""

import json
import resource
import signal
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

import obbtool
from obbtool.cli import cli

import scenes
import specimens

LINE = "10 10 50 10 50 30 10 30 ship 0\n"
LAYERS = "a.gpkg", "a.shp", "a.fgb", "a.geoparquet"


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def on_a_map(rng, save):
    boxes = scenes.rboxes(rng, 300, 900) + [5e5, 5e6, 0, 0, 0]
    records = ({"label": "ship", "crs": "EPSG:32632", "rbox": box} for box in boxes.tolist())
    return save("map.jsonl", scenes.jsonl(*records))


@pytest.mark.slow
@pytest.mark.parametrize("name", [*LAYERS, "a.geojson", "a.csv"])
@pytest.mark.parametrize("missing", [1, 700, 20_000])
def test_a_disk_that_fills_leaves_the_old_file(name, missing, on_a_map, run):
    run("convert", on_a_map, "-o", name)
    before = contents()
    room = max(len(data) for path, data in before.items() if path.stem == "a") - missing

    def fill_the_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (max(room, 100), resource.RLIM_INFINITY))

    command = [sys.executable, "-B", "-m", "obbtool", "convert", on_a_map, "-o", name]
    done = subprocess.run(command, preexec_fn=fill_the_disk, capture_output=True, text=True)
    assert (done.returncode, "cannot write" in done.stderr) == (1, True), done.stderr
    assert contents() == before


def _outputs():
    context = click.Context(cli)
    for name in cli.list_commands(context):
        command = cli.get_command(context, name)
        if any("-o" in param.opts for param in command.params):
            yield name, sum(isinstance(param, click.Argument) for param in command.params)


@pytest.mark.parametrize(("command", "inputs"), list(_outputs()))
def test_an_empty_output_path_is_refused(command, inputs, save):
    save("P1.txt", "precious")
    save("in/P1.txt", LINE)
    before = contents()
    done = CliRunner().invoke(cli, [command, "-o", "", *["in"] * inputs])
    assert done.exit_code
    assert "path is empty" in done.stderr
    assert contents() == before


def test_an_empty_path_is_refused_in_python():
    with pytest.raises(obbtool.ObbError, match="path is empty"):
        obbtool.write(obbtool.Detections.from_arrays([[0, 0, 4, 4]], images="a", labels="b"), "")
    assert not contents()


def test_coco_in_place_keeps_all_its_fields(run, save):
    given = specimens.FILES["coco"](specimens.make_objects(0))["a.json"]
    given |= {"info": {"year": 2020}, "licenses": [{"id": 3}], "notes": "ours"}
    given["images"][0] |= {"license": 3, "flickr_url": "u"}
    given["categories"][0] |= {"supercategory": "vehicle"}
    given["annotations"][0] |= {"attributes": {"occluded": True}}
    run("convert", save("a.json", json.dumps(given)), "--to", "coco", "-o", "a.json")
    assert json.loads(Path("a.json").read_text()) == given


def test_dota_in_place_keeps_its_header(run, save):
    header = "imagesource:GoogleEarth\ngsd:0.146\n"
    save("d/P1.txt", header + LINE)
    run("convert", "d", "-o", "d/")
    assert Path("d/P1.txt").read_text() == header + LINE.replace("0 ", "0.0 ")


@pytest.mark.parametrize("format", specimens.FILES)
@pytest.mark.parametrize("is_told", [False, True])
def test_in_place_a_file_keeps_its_format_and_its_boxes_or_stays(format, is_told, recwarn):
    path = specimens.save(format, specimens.make_objects(0), "in")
    options, before = specimens.OPTIONS.get(format, {}), contents("in")
    table = obbtool.read(path, **options)
    flags = [*(f"--{key}={value}" for key, value in options.items()), *[f"--to={format}"] * is_told]
    if CliRunner().invoke(cli, ["convert", path, "-o", path, *flags]).exit_code:
        assert contents("in") == before
    else:
        after = obbtool.read(path, format=format, **options)
        assert after.shapes.corners() == pytest.approx(table.shapes.corners())
        assert after.labels.tolist() == table.labels.tolist()


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("prefix", ["new!", "zip+file:", "x.zip!", "a b#?"])
def test_a_layers_path_is_no_url(name, prefix, on_a_map, recwarn):
    table = obbtool.read(on_a_map)
    obbtool.write(table, name)
    obbtool.write(table[:7], prefix + name)
    assert (len(obbtool.read(prefix + name)), len(obbtool.read(name))) == (7, 300)


@pytest.mark.parametrize(
    ("target", "existing", "said"),
    [
        ("out/", "add", "Task1_ship.txt exists"),
        ("out/", "replace", "log.txt is not in the output format"),
        ("a.jsonl", "add", "only when the output is a folder"),
    ],
)
def test_adding_overwrites_nothing_and_replacing_removes_only_boxes(
    target, existing, said, run, save
):
    record = scenes.jsonl({"image": "a", "label": "ship", "score": 1, "hbox": [0, 0, 4, 4]})
    run("convert", save("a.jsonl", record), "-o", "out/")
    save("out/log.txt", "1 0.93 0.41 0.2\n")
    before = contents()
    assert (
        said
        in run("convert", "-", "-o", target, "--existing", existing, stdin=record, status=1).stderr
    )
    assert contents() == before
