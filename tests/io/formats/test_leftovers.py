"""Whatever looks like geometry is used, or stops the command."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

import obbtool

import scenes

HBOX, XYWH = [75, 55, 125, 65], [75, 55, 50, 10]
CORNERS = [[75, 55], [125, 55], [125, 65], [75, 65]]
ANGLE = math.atan2(3, 4)
ROTATED = [[83, 41], [123, 71], [117, 79], [77, 49]]
QUAD = [number for point in ROTATED for number in point]
SIDES = dict(zip(("xmin", "ymin", "xmax", "ymax"), HBOX, strict=True))


def xml(fields):
    def element(tag, value):
        if isinstance(value, list) and isinstance(value[0], list | dict):
            return "".join(element(tag, item) for item in value)
        if isinstance(value, list):
            value = ",".join(map(str, value))
        return f"<{tag}>{xml(value) if isinstance(value, dict) else value}</{tag}>"

    return "".join(element(*item) for item in fields.items())


def csv(fields):
    cells = (f'"{json.dumps(value).replace(chr(34), chr(34) * 2)}"' for value in fields.values())
    return f"{','.join(fields)}\n{','.join(cells)}\n"


def parquet(fields):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([fields]), "made.parquet")
    return Path("made.parquet").read_bytes()


MBOX = {"mbox_cx": 100, "mbox_cy": 60, "mbox_w": 50, "mbox_h": 10, "mbox_ang": 0}
STUDIO = {"x": 37.5, "y": 55, "width": 25, "height": 10}
RING = {"type": "Polygon", "coordinates": [CORNERS + CORNERS[:1]]}
PREDICTION = {"image_id": "a", "category_id": 0, "score": 0.5, "rbox": [100, 60, 50, 10, 0]}
FORMATS = {
    "a.jsonl": lambda more: json.dumps({"hbox": HBOX} | more),
    "array.json": lambda more: json.dumps([{"hbox": HBOX} | more]),
    "table.json": lambda more: json.dumps([SIDES | more]),
    "a.csv": lambda more: csv(SIDES | more),
    "a.parquet": lambda more: parquet(SIDES | more),
    "a.geojson": lambda more: json.dumps({"type": "Feature", "geometry": RING, "properties": more}),
    "coco.json": lambda more: json.dumps({"annotations": [{"image_id": 1, "bbox": XYWH} | more]}),
    "results.json": lambda more: json.dumps([{"image_id": 1, "bbox": XYWH} | more]),
    "ultralytics.json": lambda more: json.dumps(
        [PREDICTION | {"rbox": [9] * 4 + [0]}, PREDICTION | more]
    ),
    "labelme.json": lambda more: json.dumps({"shapes": [{"label": "a", "points": CORNERS} | more]}),
    "mmocr.json": lambda more: json.dumps(
        {"data_list": [{"img_path": "a", "instances": [{"bbox": HBOX} | more]}]}
    ),
    "studio.json": lambda more: json.dumps(
        [
            {
                "image": "a.png",
                "label": [STUDIO | {"original_width": 200, "original_height": 100} | more],
            }
        ]
    ),
    "paddle.txt": lambda more: "a.png\t" + json.dumps([{"points": CORNERS} | more]),
    "voc.xml": lambda more: xml({"annotation": {"object": {"bndbox": SIDES} | more}}),
    "hrsc.xml": lambda more: xml({"HRSC_Image": {"HRSC_Objects": {"HRSC_Object": MBOX | more}}}),
    "cvat.xml": lambda more: (
        '<annotations><image name="a"><box xtl="75" ytl="55" xbr="125" ybr="65">'
        f"{xml(more)}</box></image></annotations>"
    ),
}
ANGLE_KEYS = ["theta", "Angle", "yaw_deg", "rotationAngle", "heading", "box_rot", "orientation"]
SHAPE_KEYS = ["corners", "vertices", "outline", "rotatedRect", "min_rect", "kontur", "zz"]


def unknown_field(rng):
    """Its name, and the fields that hold it."""
    if rng.random() < 0.4:
        key, value = (
            rng.choice(ANGLE_KEYS),
            rng.choice([rng.uniform(0.2, 1.3), rng.uniform(10, 80)]),
        )
    else:
        spellings = [
            QUAD,
            ROTATED,
            [{"x": x, "y": y} for x, y in ROTATED],
            [100, 60, 50, 10, ANGLE],
        ]
        key, value = rng.choice(SHAPE_KEYS), spellings[rng.integers(4)]
    fields = {str(key): value if isinstance(value, list) else float(value)}
    return str(key), {"meta": fields} if rng.random() < 0.3 else fields


@pytest.mark.parametrize("path", FORMATS)
def test_an_unknown_geometric_field_is_named(path, save, rng):
    assert len(obbtool.read(save(path, FORMATS[path]({}))))
    for _ in range(30):
        key, fields = unknown_field(rng)
        with pytest.raises(obbtool.ObbError, match=key):
            obbtool.read(save(path, FORMATS[path](fields)))


@pytest.mark.parametrize("path", FORMATS)
@pytest.mark.parametrize(
    "fields",
    [
        {"theta": 0, "corners": CORNERS, "envelope": XYWH},
        {"sun_angle": 41.5, "colour": [255, 128, 0, 255], "embedding": [0.1, -0.4] * 8},
        {"keypoints": QUAD, "note": "seen 3, 4 and 5 May"},
    ],
)
def test_a_field_that_agrees_or_is_no_shape_gets_no_warning(path, fields, save):
    assert len(obbtool.read(save(path, FORMATS[path](fields))))


@pytest.mark.parametrize("path", FORMATS)
def test_the_remedies_work(path, save):
    save(path, FORMATS[path]({"meta": {"tilt": math.degrees(ANGLE)}}))
    rotated = obbtool.read(path, fields={"angle": "meta.tilt"}, angle="deg-cw")
    assert obbtool.iou(rotated.boxes[-1], QUAD) == pytest.approx(1)
    save(path, FORMATS[path]({"vertices": ROTATED, "tilt": 9}))
    assert obbtool.read(path, fields={"poly": "vertices", "_": "tilt"})[-1].boxes.tolist() == [QUAD]
    unchanged = obbtool.read(path, fields={"_": ["vertices", "tilt"]})
    assert obbtool.iou(unchanged.boxes[-1], HBOX) == pytest.approx(1)


def test_several_fields_can_be_ignored(save, run):
    save("a.jsonl", FORMATS["a.jsonl"]({"vertices": ROTATED, "tilt": 9}))
    assert "Warning" not in run("convert", "a.jsonl", "--field", "_=tilt,_=vertices").stderr


def test_one_rotated_box_among_many_is_found(save):
    rows = [{"hbox": HBOX, "attributes": {"rotation": 30 * (n == 4321)}} for n in range(9000)]
    with pytest.raises(obbtool.ObbError, match=r"line 4322: 'attributes.rotation' is 30"):
        obbtool.read(save("a.jsonl", scenes.jsonl(*rows)))


@pytest.mark.parametrize("angle", [-ANGLE, ANGLE + 1])
def test_two_shapes_that_disagree_are_named(angle, save):
    save(
        "a.json",
        FORMATS["results.json"]({"bbox": [100, 60, 50, 10, angle], "segmentation": [QUAD]}),
    )
    with pytest.raises(
        obbtool.ObbError,
        match="'segmentation' holds 8 numbers that describe a different shape from the rbox",
    ):
        obbtool.read("a.json")
    assert obbtool.read("a.json", fields={"poly": "segmentation"}).boxes.tolist() == [QUAD]


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("a.xml", xml({"annotation": {"ships": {"ship": {"l": 1, "t": 2, "r": 3, "b": 4}}}})),
        ("a.xml", xml({"HRSC_Image": {"ships": {"ship": MBOX}}})),
        ("a.xml", xml({"annotations": {"ships": {"corner": ROTATED}}})),
        ("a.json", json.dumps({"shapes": [], "ships": [{"points": ROTATED}]})),
        ("a.json", json.dumps({"annotations": [], "ships": [SIDES]})),
        ("a.json", json.dumps({"annotations": [], "images": [{"id": 1, "ships": [SIDES]}]})),
        ("a.json", json.dumps({"type": "FeatureCollection", "features": [], "ships": [RING]})),
    ],
)
def test_objects_in_a_file_that_yields_none_are_an_error(path, text, save):
    with pytest.raises(obbtool.ObbError, match=r"ships.*seems to hold boxes"):
        obbtool.read(save(path, text))


def test_objects_beside_those_that_are_read_are_refused(save):
    save("a.xml", xml({"annotation": {"object": {"bndbox": SIDES}, "ship": {"bndbox": SIDES}}}))
    with pytest.raises(obbtool.ObbError, match=r"'ship.bndbox"):
        obbtool.read("a.xml")
    assert len(obbtool.read("a.xml", fields={"_": "ship"})) == 1


def test_an_image_without_objects_is_read_as_empty(save):
    size = {"width": 9, "height": 9, "depth": 3}
    save("a.xml", xml({"annotation": {"filename": "a.png", "size": size, "segmented": 0}}))
    assert obbtool.read("a.xml").images.table == ("a",)


def test_an_unused_array_is_named():
    np.savez("a.npz", boxes=[HBOX], angles=[ANGLE])
    warning = pytest.warns(obbtool.ObbWarning, match="were not read: 'angles'")
    with warning, pytest.raises(obbtool.ObbError, match=r"'angles' is 0.64"):
        obbtool.read("a.npz")
    assert obbtool.iou(obbtool.read("a.npz", fields={"angle": "angles"}), QUAD) == pytest.approx(1)


def test_records_take_the_usual_names_of_tables(save):
    table = obbtool.read(
        save("a.jsonl", scenes.jsonl({"hbox": HBOX, "file_name": "a", "conf": 0.5}))
    )
    assert (table.images[0], table.scores[0], dict(table.extras)) == ("a", 0.5, {})


@pytest.mark.parametrize("cell", ["12,5", "12.5°", "12.5 deg"])
def test_an_angle_as_people_type_it_is_named(cell, save):
    with pytest.raises(obbtool.ObbError, match=r"'Angle' is 12.5"):
        obbtool.read(save("a.csv", f"x1;y1;x2;y2;Angle\n1;1;9;9;{cell}"))


def test_points_within_a_named_shape_count_wherever_they_lie(save):
    save("a.xml", FORMATS["voc.xml"]({"outline": {"at": [[1, 1], [9, 1], [9, 9]]}}))
    with pytest.raises(obbtool.ObbError, match=r"'outline.at' holds 6 numbers"):
        obbtool.read("a.xml")
