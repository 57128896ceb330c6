"""Coverage-guided fuzzing of every reader: `make fuzz`. Any exception but ObbError is a bug.

An input's first two bytes pick the format, the name and the options, and the rest is the file.
"""

import os
import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import atheris

with atheris.instrument_imports(include=["obbtool"]):
    import obbtool
    from obbtool.cli.config_file import read_config
    from obbtool.io.classes import class_names
    from obbtool.io.files.source import InputFile
    from obbtool.io.formats import registry

    import scenes
    import specimens

    # Other libraries parse these formats.
    NOT_FUZZED = "parquet", "geoparquet", "gpkg", "shapefile", "flatgeobuf", "wkt"
    FORMATS = [
        name for name in registry.FORMATS if name not in NOT_FUZZED and registry.load_format(name)
    ]

SUFFIXES = [registry.FORMATS[name].suffix for name in FORMATS] + [".zip", ".yaml"]
OPTIONS = (
    {},
    {"angle": "deg-cw", "image_size": (640, 480), "classes": ["a", "b"]},
    {"box": "poly", "fields": {"angle": "attributes.rotation", "poly": "segmentation"}},
    {"columns": "label,cx/W,cy/H,w,h,angle", "image_size": (640, 480)},
)
PREFIXES = "", "gt_", "res_", "Task2_"
scratch = TemporaryDirectory()


def read(data):
    if len(data) < 2:
        return
    choice, names_format, options = data[0] % 64 % len(SUFFIXES), data[0] & 64, OPTIONS[data[1] % 4]
    path = Path(scratch.name, f"{PREFIXES[data[1] >> 6]}input{SUFFIXES[choice]}")
    path.write_bytes(data[2:])
    try:
        if path.suffix == ".yaml":
            class_names(path) if names_format else read_config(InputFile(path))
        else:
            format = FORMATS[choice] if names_format and choice < len(FORMATS) else None
            obbtool.write(obbtool.read(path, format=format, **options), path.with_name("out.jsonl"))
    except obbtool.ObbError:
        pass


def seed(corpus, examples):
    """Fill the corpus from the released files, the configs, each writer's output and `examples`."""
    root, written = Path(__file__).parent.parent, Path(scratch.name, "written")
    written.mkdir()
    table = obbtool.read(
        root / "samples/tiles", image_size=(1024, 1024), classes=root / "configs/dota-v1.0.txt"
    )[:3]
    for name in set(FORMATS) & set(registry.WRITERS) - {"kitti"}:  # KITTI holds no quads.
        suffix = "/" if registry.load_format(name).split else registry.FORMATS[name].suffix
        obbtool.write(table, f"{written}/{name}{suffix}", format=name)
    obbtool.write(table, written / "task1.zip")
    for name in FORMATS:
        specimens.save(name, specimens.make_objects(0, 2), written / f"{name}-specimen")
    for number, case in enumerate(scenes.cases("files") + scenes.cases("meaning")):
        for name, text in case["files"].items():
            (written / f"{number}-{Path(name).name}").write_text(str(text), "utf-8")
    (written / "total.txt").write_text(
        "x: [[1 9 9]], y: [[2 2 8]], ornt: [], transcriptions: ['a']"
    )
    (written / "000001.txt").write_text("Car 0.1 0 -1.5 600 170 640 200 1.5 1.6 3.9 1 1.7 30 -1.5")
    corpus.mkdir(exist_ok=True)
    folders = written, root / "tests/released", root / "configs", *examples
    for number, path in enumerate(p for folder in folders for p in folder.rglob("*.*")):
        if path.suffix in SUFFIXES and path.is_file():
            first = bytes([SUFFIXES.index(path.suffix), 64 * ("gt_" in path.name)])
            (corpus / f"seed{number}").write_bytes(first + path.read_bytes()[:4094])


if __name__ == "__main__":
    warnings.simplefilter("error")
    for expected in obbtool.ObbWarning, ResourceWarning:
        warnings.simplefilter("ignore", expected)
    data = os.environ.get("OBBTOOL_DATA")
    seed(Path(sys.argv[1]), [Path(data, "formats")] if data else [])
    atheris.Setup(sys.argv, read)
    atheris.Fuzz()
