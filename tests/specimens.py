"""The same objects in every format, written as other tools write them, without obbtool's keys."""

import json
import warnings
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow
import pyarrow.parquet

import obbtool

import scenes

SIZE = 1000
CLASSES = ["car", "plane", "ship"]


class Specimen(NamedTuple):
    image: int
    label: int
    score: float
    rbox: list[float]

    @property
    def name(self):
        return CLASSES[self.label % 3]

    @property
    def quad(self):
        return scenes.quads(np.array([self.rbox]))[0].round(6).tolist()

    @property
    def points(self):
        return np.reshape(self.quad, (4, 2)).tolist()

    @property
    def hbox(self):
        return [*np.min(self.points, axis=0).tolist(), *np.max(self.points, axis=0).tolist()]

    @property
    def degrees(self):
        return float(np.degrees(self.rbox[4]))

    def scaled(self, factor):
        return self._replace(rbox=[*(length * factor for length in self.rbox[:4]), self.rbox[4]])


def make_objects(seed, count=12):
    """Make objects in three images, in order of image. Each has a near duplicate."""
    rng = np.random.default_rng(seed)
    boxes = np.repeat(scenes.rboxes(rng, count // 2, 800) + [100, 100, 20, 20, 0], 2, axis=0)
    boxes[:, :2] += rng.uniform(-2, 2, (count, 2))
    scores = rng.uniform(0.1, 1, count).round(3).tolist()
    return [
        Specimen(1 + 3 * row // count, row // 2 % 3, scores[row], box)
        for row, box in enumerate(boxes.round(3).tolist())
    ]


def _words(*values, between=" "):
    return between.join(
        f"{value:.9f}" if isinstance(value, float) else str(value) for value in values
    )


def _by_image(rows):
    return [(image, list(group)) for image, group in groupby(rows, lambda row: row.image)]


def _lines(name, line):
    """Make a format that has a file for each image, with a line for each object."""
    return lambda rows: {
        name.format(image): "".join(f"{line(row)}\n" for row in group)
        for image, group in _by_image(rows)
    }


def _each_image(name, document):
    return lambda rows: {
        name.format(image): document(image, group) for image, group in _by_image(rows)
    }


def _one_file(name, line, header=""):
    return lambda rows: {name: header + "".join(f"{line(row)}\n" for row in rows)}


def _tags(**values):
    return "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())


def _by_keys(keys, values):
    return dict(zip(keys.split(), values, strict=True))


def _record(row):
    return {"image": f"P{row.image}", "label": row.name, "score": row.score, "rbox": row.rbox}


def _feature(row):
    properties = {"image": f"P{row.image}", "class": row.name, "confidence": row.score}
    geometry = {"type": "Polygon", "coordinates": [row.points + row.points[:1]]}
    return {"type": "Feature", "properties": properties, "geometry": geometry}


def _result(row):
    return {"image_id": row.image, "category_id": row.label, "score": row.score}


def _coco(rows):
    annotations = []
    for id, row in enumerate(rows, 7):
        left, top, right, bottom = row.hbox
        annotations.append(
            {"id": id, "image_id": row.image, "category_id": row.label + 1, "iscrowd": 0}
            | {"bbox": [left, top, right - left, bottom - top], "segmentation": [row.quad]}
            | {"area": row.rbox[2] * row.rbox[3] / 4}
        )
    return {
        "images": [
            {"id": id, "file_name": f"P{id}.png", "width": SIZE, "height": SIZE}
            for id in range(1, 6)
        ],
        "categories": [{"id": id, "name": name} for id, name in enumerate([*CLASSES, "sea"], 1)],
        "annotations": annotations,
    }


def _voc(box):
    return _each_image(
        "P{}.xml",
        lambda image, rows: _tags(
            annotation="".join(_tags(object=_tags(name=row.name) + box(row)) for row in rows)
        ),
    )


def _hrsc(image, rows):
    keys = "mbox_cx mbox_cy mbox_w mbox_h mbox_ang"
    objects = (_tags(Class_ID=row.label, **_by_keys(keys, row.rbox)) for row in rows)
    return _tags(HRSC_Image=_tags(HRSC_Objects="".join(_tags(HRSC_Object=o) for o in objects)))


def _cvat(rows):
    def polygon(row):
        return (
            f'<polygon label="{row.name}" points="{";".join(f"{x},{y}" for x, y in row.points)}"/>'
        )

    images = (
        f'<image id="{id}" name="P{id}.png" width="{SIZE}" height="{SIZE}">'
        f"{''.join(map(polygon, group))}</image>"
        for id, group in _by_image(rows)
    )
    return {"a.xml": _tags(annotations=_tags(version=1.1) + "".join(images))}


def _label_studio(rows):
    def region(row):
        value = {"points": (np.array(row.points) / 10).tolist(), "polygonlabels": [row.name]}
        size = {"original_width": SIZE, "original_height": SIZE}
        return {"type": "polygonlabels", "to_name": "image", "value": value} | size

    tasks = [
        {"data": {"image": f"P{id}.png"}, "annotations": [{"result": list(map(region, group))}]}
        for id, group in _by_image(rows)
    ]
    return {"a.json": tasks}


def _kitti(row):
    x, z, length, width, yaw = row.rbox
    return _words("Car", 0.0, 0, 0.0, 9, 9, 99, 99, 1.5, width, length, x, 1.7, z, yaw, row.score)


def _openpcdet(row):
    x, y, length, width, heading = row.rbox
    return _words(x, y, -1.0, length, width, 1.5, heading, row.name, row.score)


def _soda(image, rows):
    shapes = [(row.quad, row.label) for row in rows] + [([0, 0, 9, 0, 12, 5, 9, 9, 0, 9], 9)]
    return {
        "type": "instance",
        "images": {"file_name": f"P{image}.jpg", "height": SIZE, "width": SIZE, "id": image},
        "annotations": [
            {"poly": poly, "category_id": label, "image_id": image, "id": id}
            for id, (poly, label) in enumerate(shapes, 1)
        ],
        "categories": [
            {"id": id, "name": name} for id, name in [*enumerate(CLASSES), (9, "ignore")]
        ],
    }


def _total_text(row):
    xs, ys = (_words(*row.quad[axis::2]) for axis in (0, 1))
    return f"x: [[{xs}]], y: [[{ys}]], ornt: [u'h'], transcriptions: [u'word']"


def _columns(rows):
    return {
        "image": [f"P{row.image}" for row in rows],
        "label": [row.label for row in rows],
        "score": [row.score for row in rows],
    }


def _parquet(rows):
    boxes = _by_keys("cx cy w h angle", np.array([row.rbox for row in rows]).T)
    table = pyarrow.table(_columns(rows) | boxes)
    return {"a.parquet": lambda path: pyarrow.parquet.write_table(table, path)}


def _npz(rows):
    arrays = {f"{key}s": column for key, column in _columns(rows).items()}
    return {"a.npz": lambda path: np.savez(path, boxes=[row.rbox for row in rows], **arrays)}


def _npy(rows):
    return {"a.npy": lambda path: np.save(path, [[*r.rbox, r.score, r.label] for r in rows])}


def _layer(name):
    """Make a GIS format. obbtool writes it, but adds no key to a layer that has a system."""

    def write(rows, path):
        records = (_record(row) | {"crs": "EPSG:32632"} for row in rows)
        Path("layer.jsonl").write_text(scenes.jsonl(*records))
        with warnings.catch_warnings(action="ignore"):
            obbtool.write(obbtool.read("layer.jsonl"), path)

    return lambda rows: {name: lambda path: write(rows, path)}


def _wkt(row):
    ring = ", ".join(_words(*point) for point in row.points + row.points[:1])
    return f'"POLYGON (({ring}))",P{row.image},{row.name},{row.score}'


def _paddle_line(image, rows):
    regions = [{"transcription": " a b ", "points": row.points} for row in rows]
    return f"P{image}.png\t{json.dumps(regions)}\n"


FILES = {
    "jsonl": _one_file("a.jsonl", lambda row: json.dumps(_record(row))),
    "json": lambda rows: {"a.json": list(map(_record, rows))},
    "csv": _one_file(
        "a.csv",
        lambda row: _words(f"P{row.image}", row.label, row.score, *row.rbox, between=","),
        "image_path,cls,conf,cx,cy,w,h,theta\n",
    ),
    "parquet": _parquet,
    "npz": _npz,
    "npy": _npy,
    "geojson": lambda rows: {
        "a.geojson": {"type": "FeatureCollection", "features": list(map(_feature, rows))}
    },
    "geojsonl": _one_file("a.geojsonl", lambda row: json.dumps(_feature(row))),
    "geojsons": _one_file("a.geojsons", lambda row: f"\x1e{json.dumps(_feature(row))}"),
    "gpkg": _layer("a.gpkg"),
    "shapefile": _layer("a.shp"),
    "flatgeobuf": _layer("a.fgb"),
    "geoparquet": _layer("a.geoparquet"),
    "wkt": _one_file("a.csv", _wkt, "WKT,image,label,score\n"),
    "coco": lambda rows: {"a.json": _coco(rows)},
    "soda": _each_image("P{}.json", _soda),
    "coco-bbox5": lambda rows: {"a.json": [_result(row) | {"bbox": row.rbox} for row in rows]},
    "mmrotate": lambda rows: {
        "a.json": [_result(row) | {"image_id": f"P{row.image}", "bbox": row.rbox} for row in rows]
    },
    "ultralytics": lambda rows: {
        "a.json": [
            _result(row) | {"image_id": f"P{row.image}", "rbox": row.rbox, "poly": row.quad}
            for row in rows
        ]
    },
    "dota": _lines("P{}.txt", lambda row: _words(*row.quad, row.name, 0)),
    "task1": _one_file("Task1_ship.txt", lambda row: _words(f"P{row.image}", row.score, *row.quad)),
    "task2": _one_file("Task2_ship.txt", lambda row: _words(f"P{row.image}", row.score, *row.hbox)),
    "yolo": _lines("P{}.txt", lambda row: _words(row.label, *row.scaled(1 / SIZE).quad, row.score)),
    "yolo-hbox": _lines(
        "P{}.txt", lambda row: _words(row.label, *row.scaled(1 / SIZE).rbox[:4], row.score)
    ),
    "icdar": _lines("gt_P{}.txt", lambda row: _words(*row.quad, "a word", between=",")),
    "openpcdet": _lines("P{}.txt", _openpcdet),
    "kitti": _lines("P{}.txt", _kitti),
    "msra": _lines("P{}.gt", lambda row: _words(0, 0, *row.rbox)),
    "totaltext": _lines("poly_gt_P{}.txt", _total_text),
    "paddleocr": lambda rows: {"a.txt": "".join(_paddle_line(*item) for item in _by_image(rows))},
    "paddleocr3": _each_image(
        "P{}_res.json",
        lambda image, rows: {
            "input_path": f"P{image}.png",
            "rec_polys": [row.points for row in rows],
            "rec_texts": ["a word"] * len(rows),
            "rec_scores": [row.score for row in rows],
        },
    ),
    "mmocr": lambda rows: {
        "a.json": {
            "metainfo": {"category": [{"id": 0, "name": "text"}]},
            "data_list": [
                {"img_path": f"P{id}.png", "instances": [{"polygon": row.quad} for row in group]}
                for id, group in _by_image(rows)
            ],
        }
    },
    "mmdet3d": _each_image(
        "P{}.json",
        lambda image, rows: {
            "labels_3d": [row.label for row in rows],
            "scores_3d": [row.score for row in rows],
            "bboxes_3d": [[*row.rbox[:2], -1, *row.rbox[2:4], 2, row.rbox[4]] for row in rows],
            "box_type_3d": "LiDAR",
        },
    ),
    "labelme": _each_image(
        "P{}.json",
        lambda image, rows: {
            "version": "5.2.1",
            "shapes": [
                {"label": row.name, "points": row.points, "shape_type": "polygon"} for row in rows
            ],
            "imagePath": f"P{image}.png",
            "imageWidth": SIZE,
            "imageHeight": SIZE,
        },
    ),
    "labelstudio": _label_studio,
    "cvat": _cvat,
    "hrsc": _each_image("P{}.xml", _hrsc),
    "voc": _voc(lambda row: _tags(bndbox=_tags(**_by_keys("xmin ymin xmax ymax", row.hbox)))),
    "rolabelimg": _voc(lambda row: _tags(robndbox=_tags(**_by_keys("cx cy w h angle", row.rbox)))),
    "dior": _voc(
        lambda row: _tags(
            robndbox=_tags(
                **_by_keys(
                    "x_left_top y_left_top x_right_top y_right_top x_right_bottom y_right_bottom "
                    "x_left_bottom y_left_bottom",
                    row.quad,
                )
            )
        )
    ),
    "rows": _lines("P{}.txt", lambda row: _words(row.name, row.score, *row.rbox)),
}
"""For each format, a function from objects to its files by name."""
OPTIONS = {"rows": {"columns": "label,score,box"}}
"""Every other format must be recognised with no option."""


def save(format, rows, folder):
    """Write the objects in a format, and return the path that a user would pass to a command."""
    Path(folder).mkdir()
    files = FILES[format](rows)
    for name, content in files.items():
        if callable(content):
            content(Path(folder, name))
        else:
            text = content if isinstance(content, str) else json.dumps(content)
            Path(folder, name).write_text(text, "utf-8")
    return f"{folder}/{name}" if name.startswith("a.") else folder
