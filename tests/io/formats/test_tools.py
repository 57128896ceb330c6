"""Other tools' formats, tested on small files whose corners are known."""

import json
import math

import numpy as np
import pytest

import obbtool

# A 50 by 10 box centred on (100, 60). Its long side goes 4 to the right for every 3 down.
ANGLE = math.atan2(3, 4)
RBOX, QUAD = [100, 60, 50, 10, ANGLE], [83, 41, 123, 71, 117, 79, 77, 49]
POINTS = [QUAD[k : k + 2] for k in range(0, 8, 2)]
NORMALISED = " ".join(str(number / (200, 100)[k % 2]) for k, number in enumerate(QUAD))


def tags(**values):
    return "".join(f"<{name}>{value}</{name}>\n" for name, value in values.items())


def voc(**box):
    return tags(annotation=tags(filename="P1.jpg", object=tags(name="ship", difficult=1, **box)))


def coco(**shape):
    return json.dumps(
        {
            "images": [{"id": 7, "file_name": "val/P1.png"}],
            "categories": [{"id": 3, "name": "ship"}],
            "annotations": [{"id": 1, "image_id": 7, "category_id": 3, "iscrowd": 1, **shape}],
        }
    )


def labelme(*shapes):
    return json.dumps(
        {"version": "5", "shapes": shapes, "imagePath": "..\\pictures\\P1.png"}, indent=2
    )


def studio(kind, *results):
    sized = [result | {"original_width": 200, "original_height": 100} for result in results]
    data = {"image": "/data/local-files/?d=val%2FP1.png"}
    return json.dumps([{"data": data, kind: [{"result": sized}]}])


def feature(geometry, **properties):
    return {"type": "Feature", "properties": properties, "geometry": geometry}


DIOR = [
    f"{axis}_{at}"
    for at in ("left_top", "right_top", "right_bottom", "left_bottom")
    for axis in "xy"
]
RING = {"type": "Polygon", "coordinates": [[[*point, 0] for point in POINTS + POINTS[:1]]]}
PERCENT = {"x": 41.5, "y": 41, "width": 25, "height": 10, "rotation": math.degrees(ANGLE)}
CVAT_CORNERS = 'xtl="75" ytl="55" xbr="125" ybr="65"'
DIFFICULT_SHIP, RESULT = ("P1", "ship", None, True), ("P1", 2, 0.5, False)
FILES = {
    "rolabelimg": (
        "P1.xml",
        voc(robndbox=tags(cx=100, cy=60, w=50, h=10, angle=ANGLE)),
        DIFFICULT_SHIP,
    ),
    "dior": (
        "P1.xml",
        voc(robndbox=tags(**dict(zip(DIOR, QUAD, strict=True))), angle=36.87),
        DIFFICULT_SHIP,
    ),
    "hrsc": (
        "P1.xml",
        tags(
            HRSC_Image=tags(
                HRSC_Objects=tags(
                    HRSC_Object=tags(
                        Class_ID=100000013,
                        difficult=0,
                        box_xmin=1,
                        mbox_cx=100,
                        mbox_cy=60,
                        mbox_w=50,
                        mbox_h=10,
                        mbox_ang=ANGLE,
                    )
                )
            )
        ),
        ("P1", "100000013", None, False),
    ),
    "cvat": (
        "task.xml",
        f'<annotations><image name="P1.png"><box label="ship" {CVAT_CORNERS} '
        f'rotation="{math.degrees(ANGLE)}"><attribute name="difficult">true</attribute></box>'
        "</image></annotations>",
        DIFFICULT_SHIP,
    ),
    "cvat track": (
        "task.xml",
        '<annotations><track label="ship"><polygon frame="4" outside="0" points="83,41;123,71;'
        f'117,79;77,49"/><box frame="5" outside="1" {CVAT_CORNERS}/></track></annotations>',
        ("frame_000004", "ship", None, False),
    ),
    "labelme": (
        "a.json",
        labelme(
            {
                "label": "ship",
                "points": POINTS,
                "shape_type": "rotation",
                "direction": ANGLE,
                "difficult": True,
            }
        ),
        DIFFICULT_SHIP,
    ),
    "coco bbox": ("a.json", coco(bbox=RBOX, segmentation=[]), DIFFICULT_SHIP),
    "coco obb": ("a.json", coco(bbox=[77, 41, 46, 38], obb=RBOX), DIFFICULT_SHIP),
    "coco polygon": ("a.json", coco(bbox=[77, 41, 46, 38], segmentation=[QUAD]), DIFFICULT_SHIP),
    "coco poly": ("a.json", coco(bbox=[77, 41, 46, 38], poly=QUAD), DIFFICULT_SHIP),
    "coco from cvat": (
        "a.json",
        coco(bbox=[75, 55, 50, 10], attributes={"rotation": math.degrees(ANGLE)}),
        DIFFICULT_SHIP,
    ),
    "detectron2": (
        "a.json",
        coco(bbox=[*RBOX[:4], -math.degrees(ANGLE)], bbox_mode=4),
        DIFFICULT_SHIP,
    ),
    "detectron2's dicts": (
        "a.json",
        json.dumps([{"file_name": "P1.png", "annotations": [{"bbox": RBOX, "category_id": 2}]}]),
        ("P1", 2, None, False),
    ),
    "fair1m": (
        "P1.xml",
        tags(
            annotation=tags(
                objects=tags(
                    object=tags(
                        possibleresult=tags(name="ship", probability=0.5),
                        points="".join(tags(point=f"{x}, {y}") for x, y in POINTS + POINTS[:1]),
                    )
                )
            )
        ),
        ("P1", "ship", 0.5, False),
    ),
    "label studio": (
        "a.json",
        studio(
            "predictions",
            {"id": "r", "type": "rectangle", "score": 0.5, "value": PERCENT},
            {"id": "r", "type": "labels", "value": PERCENT | {"labels": ["ship"]}},
        ),
        ("P1", "ship", 0.5, False),
    ),
    "label studio polygon": (
        "a.json",
        studio(
            "annotations",
            {"value": {"points": [[x / 2, y] for x, y in POINTS], "polygonlabels": ["ship"]}},
        ),
        ("P1", "ship", None, False),
    ),
    "msra": ("P1.gt", f"0 1 75 55 50 10 {ANGLE}\n", ("P1", "text", None, True)),
    "paddleocr": (
        "Label.txt",
        f'val/P1.jpg\t[{{"transcription": "###", "points": {POINTS}}}]\n',
        ("P1", "text", None, True),
    ),
    "mmocr": (
        "a.json",
        json.dumps(
            {
                "metainfo": {"category": [{"id": 0, "name": "text"}]},
                "data_list": [
                    {
                        "img_path": "P1.jpg",
                        "instances": [{"polygon": QUAD, "bbox_label": 0, "ignore": True}],
                    }
                ],
            }
        ),
        ("P1", "text", None, True),
    ),
    "mmrotate": (
        "a.json",
        json.dumps([{"image_id": "P1", "bbox": RBOX, "score": "0.5", "category_id": 2}]),
        RESULT,
    ),
    "ultralytics": (
        "predictions.json",
        json.dumps(
            [{"image_id": "P1", "category_id": 2, "score": 0.5, "rbox": RBOX, "poly": QUAD}]
        ),
        RESULT,
    ),
    "yolo": ("P1.txt", f"2 {NORMALISED}", ("P1", 2, None, False)),
    "yolo prediction": ("P1.txt", f"2 {NORMALISED} 0.5 17\n", RESULT),
    "icdar": ("gt_P1.txt", ",".join(map(str, QUAD)) + ",###", ("P1", "text", None, True)),
    "icdar result": ("res_P1.txt", ", ".join(map(str, QUAD)) + ", 0.5", ("P1", None, 0.5, False)),
    "geojson": (
        "a.geojson",
        json.dumps(
            {"type": "FeatureCollection", "features": [feature(RING, image="P1", cls=2, conf=0.5)]}
        ),
        RESULT,
    ),
    "csv": ("a.csv", f"image,label,score,cx,cy,w,h,angle\nP1,2,0.5,100,60,50,10,{ANGLE}", RESULT),
}
WAYS_TO_SAVE = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n\r\n",
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("change", WAYS_TO_SAVE)
def test_the_corners_and_names_are_right(name, change, save):
    path, text, expected = FILES[name]
    table = obbtool.read(save(path, WAYS_TO_SAVE[change](text)), image_size=(200, 100))
    assert table.shapes.corners() == pytest.approx(np.array([QUAD]))
    score = None if table.scores is None else table.scores[0]
    assert (table.images[0], table.labels[0], score, table.difficult[0]) == expected


@pytest.mark.parametrize("name", FILES)
def test_a_file_truncated_anywhere_is_read_or_named_in_an_error(name, save, recwarn):
    path, text, _ = FILES[name]
    for end in range(len(text)):
        try:
            count = len(obbtool.read(save(path, text[:end])))
        except obbtool.ObbError as error:
            count = int(path in str(error)) or None
        assert count in (0, 1)


@pytest.mark.parametrize(
    "name", ["rolabelimg", "hrsc", "cvat", "ultralytics", "coco from cvat", "detectron2", "msra"]
)
def test_a_format_with_one_convention_ignores_the_angle_option(name, save):
    assert obbtool.read(save(*FILES[name][:2]), angle="deg-ccw").boxes[0, 4] == pytest.approx(ANGLE)


def test_coco_uses_the_angle_option(save):
    save("a.json", coco(bbox=[*RBOX[:4], -math.degrees(ANGLE)]))
    assert obbtool.read("a.json", angle="detectron2").boxes[0] == pytest.approx(RBOX)
    with pytest.raises(obbtool.ObbError, match=r"annotation 1: angle -36.*angle="):
        obbtool.read("a.json")


def test_axis_aligned_shapes(save):
    dragged = {"label": "a", "points": [[9, 2], [5, 8]], "shape_type": "rectangle"}
    files = {
        "a.json": coco(bbox=[5, 2, 4, 6]),
        "b.json": labelme(dragged),
        "c.xml": voc(bndbox=tags(xmin=5, ymin=2, xmax=9, ymax=8)),
    }
    for path, text in files.items():
        assert obbtool.read(save(path, text)).boxes.tolist() == [[5, 2, 9, 8]]


def test_shapes_without_area_are_skipped_and_counted(save):
    points = [feature({"type": "Point", "coordinates": [1, 2]})] * 2
    files = {
        "a.json": (
            labelme({"label": "a", "points": POINTS[:2], "shape_type": "line"}),
            "1 of type line",
        ),
        "b.xml": ('<annotations><image name="a"><polyline/></image></annotations>', "polyline"),
        "c.geojson": (
            json.dumps({"type": "FeatureCollection", "features": points}),
            "2 of type Point",
        ),
    }
    for path, (text, message) in files.items():
        with pytest.warns(obbtool.ObbWarning, match=message):
            assert len(obbtool.read(save(path, text))) == 0


@pytest.mark.parametrize("text", ["$5,50", "3.5", "a, b ,c", "出口"])
def test_an_icdar_transcription_is_text_whatever_it_holds(text, save, run):
    save("gt_1.txt", f"{','.join(map(str, QUAD))},{text}\n")
    assert json.loads(run("convert", "gt_1.txt").stdout) == {
        "image": "1",
        "label": "text",
        "text": text,
        "quad": QUAD,
    }


def test_in_a_folder_a_stale_name_does_not_merge_images(save):
    for name in "ab":
        save(f"labels/{name}.xml", FILES["rolabelimg"][1])
    assert obbtool.read("labels").images.tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("path", "text", "message"),
    [
        ("a.xml", voc(robndbox=tags(cx=1, cy="two")), "a.xml, line 2: robndbox/cy is 'two'"),
        ("a.xml", voc(robndbox="", bndbox=tags(xmin=1)), "no complete robndbox"),
        ("a.xml", "<svg/>", "in none of the formats"),
        (
            "a.xml",
            '<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>',
            "custom XML entities",
        ),
        ("a.xml", "<annotation>船</annotation>".encode("gbk"), "save it as UTF-8"),
        (
            "a.json",
            coco(bbox=RBOX).replace('"image_id": 7', '"image_id": 8'),
            "8 is not in the file's list",
        ),
        ("a.json", coco(bbox=[1, 2, 3]), "bbox has 3 numbers"),
        ("a.json", coco(segmentation=[QUAD * 300]), "1,200 corners"),
        ("a.json", labelme({"label": "a", "points": 3}), r"shapes\[0\].points"),
        (
            "a.jsonl",
            '{"hbox": [0, 0, 1, 1], "a": ' + "[" * 300 + "]" * 300 + "}",
            "The limit is 200 levels",
        ),
        ("P1.txt", f"2 {NORMALISED} 17", "track id"),
        ("P1.txt", f"2 {NORMALISED}\n2 {NORMALISED} 0.5", "line 2: there are 10 fields"),
        ("gt_1.txt", "1,2,3,4,5,6,7,8,a\n1,2,3", "line 2"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_bad_files(path, text, message, save):
    with pytest.raises(obbtool.ObbError, match=message):
        obbtool.read(save(path, text))


def test_a_list_of_images_does_not_hide_the_xml_beside_it(save):
    for name, text in {
        "a.xml": FILES["dior"][1],
        "b.xml": FILES["dior"][1],
        "train.txt": "",
    }.items():
        save(f"labels/{name}", text)
    with pytest.warns(obbtool.ObbWarning, match="left out 'train.txt'"):
        assert len(obbtool.read("labels")) == 2


@pytest.mark.parametrize(
    "others", [{"image_id": 1, "category_id": 3}, {"type": "Feature"}, {"shapes": []}]
)
def test_records_that_share_keys_with_a_tool_are_still_records(others, save, run):
    record = {"image": "a", "label": "ship", "score": 0.5, "rbox": RBOX, **others}
    assert json.loads(run("convert", save("a.json", json.dumps([record]))).stdout) == record


def test_a_rotation_that_was_used_is_not_used_again(save, recwarn):
    obbtool.write(
        obbtool.convert(obbtool.read(save(*FILES["coco from cvat"][:2])), "hbox"),
        "b.json",
        format="coco",
    )
    assert obbtool.read("b.json").boxes[0] == pytest.approx([77, 41, 123, 79])


def test_bbox_mode_0_means_corners(save):
    assert obbtool.read(save("a.json", coco(bbox=[5, 2, 9, 8], bbox_mode=0))).boxes.tolist() == [
        [5, 2, 9, 8]
    ]


@pytest.mark.parametrize("encoding", ["utf-16", "iso-8859-1", "windows-1252"])
def test_xml_in_the_encoding_that_it_declares(encoding, save):
    text = f'<?xml version="1.0" encoding="{encoding}"?>' + FILES["dior"][1].replace(
        "ship", "bâteau"
    )
    assert obbtool.read(save("a.xml", text.encode(encoding))).labels[0] == "bâteau"


def test_the_empty_frames_of_a_video_are_images(save):
    sides = tags(width=200, height=100)
    task = tags(size=3, start_frame=2, frame_filter="step=2", original_size=sides)
    track = f'<track label="ship"><box frame="4" {CVAT_CORNERS}/></track>'
    table = obbtool.read(save("a.xml", tags(annotations=tags(meta=tags(task=task)) + track)))
    assert table.images.table == ("frame_000002", "frame_000004", "frame_000006")
    assert table.image_table.sizes[table.images[0]] == (200, 100)


def test_the_frames_of_a_project_are_numbered_within_each_subset(save):
    tasks = "".join(tags(task=tags(size=1, start_frame=0, subset=name)) for name in "aab")
    track = f'<track label="ship" subset="b"><box frame="0" {CVAT_CORNERS}/></track>'
    save("a.xml", tags(annotations=tags(meta=tags(project=tags(tasks=tasks))) + track))
    table = obbtool.read("a.xml")
    assert table.images.table == ("a/frame_000000", "a/frame_000001", "b/frame_000000")
    assert table.images.tolist() == ["b/frame_000000"]


def test_label_studio_gives_one_version_of_each_task(save):
    (task,) = json.loads(FILES["label studio polygon"][1])
    task["annotations"] += [*task["annotations"], {"was_cancelled": True}]
    with pytest.warns(obbtool.ObbWarning, match="Only the last annotation"):
        assert len(obbtool.read(save("a.json", json.dumps([task])))) == 1


@pytest.mark.parametrize("tag", ["image", "img"])
def test_label_studio_skips_an_image_that_is_never_labelled(tag, save):
    (task,) = json.loads(FILES["label studio polygon"][1])
    task["data"] = {"mask": "a_mask.png", "image": "a.png"}
    task["annotations"][0]["result"][0]["to_name"] = tag
    assert obbtool.read(save("a.json", json.dumps([task]))).images.table == ("a",)
    assert obbtool.read("a.json", fields={"image": "mask"}).images.table == ("a_mask",)


def test_label_studio_transcriptions_are_dropped_unless_every_region_has_one(save):
    size = {"original_width": 100, "original_height": 100}
    regions = [{"x": x, "y": 0, "width": 9, "height": 9} | size for x in (0, 20)]
    save("a.json", json.dumps([{"ocr": "a.png", "bbox": regions, "transcription": "one"}]))
    with pytest.warns(obbtool.ObbWarning, match="left out the transcriptions"):
        table = obbtool.read("a.json")
    assert (len(table), "text" in table.extras) == (2, False)
