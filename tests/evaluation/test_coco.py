"""The coco protocol on COCO's own files, against pycocotools."""

import json
from pathlib import Path

import numpy as np
import pytest

import obbtool

pytestmark = pytest.mark.filterwarnings("ignore:(.*skipped the shapes|the mAP leaves|coco scores)")
BOX = [0, 0, 40, 40]


def saved(annotations, results, images=(1,), classes=(1,)):
    """Whatever an entry leaves out is filled in."""
    usual = {"image_id": images[0], "category_id": classes[0], "bbox": BOX}
    annotations = [
        usual | {"id": 7 * n, "iscrowd": 0} | entry for n, entry in enumerate(annotations, 1)
    ]
    document = {
        "info": {},
        "images": [
            {"id": id, "file_name": f"P{n}.jpg", "width": 400, "height": 400}
            for n, id in enumerate(images)
        ],
        "categories": [{"id": id, "name": f"class {id}"} for id in classes],
        "annotations": [
            {"area": entry["bbox"][2] * entry["bbox"][3]} | entry for entry in annotations
        ],
    }
    Path("truth.json").write_text(json.dumps(document))
    Path("found.json").write_text(json.dumps([usual | {"score": 0.5} | entry for entry in results]))
    return "truth.json", "found.json"


def by_pycocotools(truth, found):
    coco, scorer = (pytest.importorskip(f"pycocotools.{name}") for name in ("coco", "cocoeval"))
    labels = coco.COCO(truth)
    run = scorer.COCOeval(labels, labels.loadRes(found), "bbox")
    run.evaluate()
    run.accumulate()
    run.summarize()
    return pytest.approx(run.stats.tolist(), abs=1e-12)


def figures(*files, **options):
    """obbtool's, once they have been found equal to pycocotools'."""
    found = obbtool.evaluate(*files, protocol="coco", **options).to_dict()["coco"]
    assert list(found.values()) == by_pycocotools(*files)
    return found


def synthetic(rng, objects, detections, images=(90, 4, 31, 17)):
    """Heaps of boxes round the bounds of the size ranges, with crowds, outlines and tied scores."""

    def annotation():
        x, y = (rng.integers(3, size=2) * 100 + rng.normal(size=2) * 4).tolist()
        w, h = (rng.choice([12, 32, 60, 96]) * rng.uniform(0.85, 1.15, 2)).tolist()
        triangle = [x + 1, y, x + w, y + 2, x, y + h]
        shape = [[triangle], [triangle, triangle], {"counts": [5, 5], "size": [400, 400]}, []]
        return {
            "image_id": images[rng.integers(len(images))],
            "category_id": int(rng.choice([3, 8])),
            "bbox": [x, y, w, h],
            "area": w * h * rng.uniform(0.7, 1),
            "iscrowd": int(rng.random() < 0.1),
            "segmentation": shape[rng.integers(4)],
        }

    def result(annotation):
        bbox = np.abs(
            annotation["bbox"] + rng.normal(size=4) * annotation["bbox"][2] * 0.07
        ).tolist()
        names = {key: annotation[key] for key in ("image_id", "category_id")}
        return names | {"bbox": bbox, "score": round(rng.random(), 1)}

    annotations = [annotation() for _ in range(objects)]
    results = [result(annotations[row]) for row in rng.integers(objects, size=detections)]
    return saved(annotations, results, images, (8, 3, 5))


@pytest.mark.parametrize(
    ("seed", "objects", "detections"), [(0, 5, 9), (1, 60, 100), (2, 300, 500), (3, 400, 1500)]
)
def test_the_twelve_metrics_equal_pycocotools(seed, objects, detections):
    found = figures(*synthetic(np.random.default_rng(seed), objects, detections))
    assert " ".join(found) == "AP AP50 AP75 APs APm APl AR1 AR10 AR100 ARs ARm ARl"


def test_tied_scores_go_by_image_id_in_text_too(rng):
    assert figures(*synthetic(rng, 60, 100, images=("b10", "b9", "a")))["AP"] > 0


def test_batches_in_any_order_give_the_same_metrics(rng):
    files = synthetic(rng, 200, 400)
    (truth, found), evaluator = map(obbtool.read, files), obbtool.Evaluator("coco")
    for ids in [31], [90, 4], [17]:
        evaluator.update(truth.on_images(ids), found.on_images(ids))
    assert list(evaluator.compute().tables["coco"].values()) == by_pycocotools(*files)


def test_axis_aligned_detections_are_compared_with_the_bbox_and_others_the_outline(run):
    outline = [[0, 0, 40, 0, 0, 30]]
    files = saved([{"segmentation": outline}], [{}])
    assert figures(*files)["AP"] == pytest.approx(1)
    assert "each object is scored as its axis-aligned box" in run("eval", *files).stderr
    assert obbtool.evaluate(*files).map == pytest.approx(1)
    (evaluator := obbtool.Evaluator()).update(*map(obbtool.read, files))
    assert evaluator.compute().map == pytest.approx(1)
    for options in {"truth_box": "poly"}, {"protocol": "icdar15"}:  # The triangle's IoU is 0.375.
        assert obbtool.evaluate(*files, **options).map == 0
    assert obbtool.evaluate(*files, truth_box="hbox").map == pytest.approx(1)
    assert obbtool.read(files[0], box="hbox").boxes.tolist() == [BOX]
    files = saved([{"segmentation": outline}], [{"segmentation": outline}])
    assert obbtool.evaluate(*files, protocol="coco").map == 1


def test_a_stated_area_or_bbox_is_dropped_when_boxes_move():
    truth, found = saved([{"segmentation": [[0, 0, 40, 0, 0, 40]], "area": 800}], [{}])
    tripled = obbtool.transform(truth, [[3, 0, 0], [0, 3, 0]])
    obbtool.write(tripled, "moved.json", format="coco")
    (moved,) = json.loads(Path("moved.json").read_text())["annotations"]
    assert (moved["bbox"], moved["area"]) == ([0, 0, 120, 120], 7200)
    assert obbtool.evaluate(tripled, found, protocol="coco").map == 0


def test_any_number_of_detections_may_lie_in_a_crowd():
    inside = [{"bbox": [100 + x, 100, 5, 5], "score": 0.9} for x in range(3)]
    files = saved([{}, {"bbox": [100, 100, 99, 99], "iscrowd": 1}], [*inside, {}])
    assert figures(*files)["AP"] == pytest.approx(1)
    assert obbtool.evaluate(*files).truths == 1


def test_a_crowd_ignores_a_detection_only_at_thresholds_that_its_covered_fraction_passes():
    found = figures(
        *saved(
            [{}, {"bbox": [104, 100, 99, 99], "iscrowd": 1}],
            [{"bbox": [100, 100, 10, 10], "score": 0.9}, {}],
        )
    )
    assert (found["AP50"], found["AP75"]) == pytest.approx((1, 0.5))


def test_ignore_is_disregarded_but_only_by_coco():
    files = saved([{}, {"bbox": [99, 99, 9, 9], "ignore": 1}], [{}])
    with pytest.warns(obbtool.ObbWarning, match="1 object marked `ignore`"):
        assert figures(*files)["AR100"] == 0.5
    assert obbtool.evaluate(*files).truths == 1


@pytest.mark.parametrize(("area", "ranges"), [(1023, "s"), (1024, "sm"), (9216, "ml"), (9217, "l")])
def test_sizes_go_by_the_stated_area_with_both_bounds_included(area, ranges):
    found = figures(*saved([{"area": area}], [{}]))
    assert [found[f"AR{size}"] for size in "sml"] == [1 if size in ranges else -1 for size in "sml"]


def test_a_false_positive_counts_only_in_the_ranges_that_hold_its_area():
    stray = {"bbox": [200.1, 100.7, 32, 32], "score": 0.9}
    found = figures(*saved([{"area": area} for area in (9, 2000, 9999)], [stray, {}]))
    assert (found["APs"], found["APm"], found["APl"]) == pytest.approx((0.5, 0.5, 1))


def test_recall_is_capped_by_image_and_class():
    boxes = [{"bbox": [50 * n, 0, 40, 40], "category_id": 1 + (n < 1)} for n in range(21)]
    found = figures(*saved(boxes, boxes, classes=(1, 2)))
    assert (found["AR1"], found["AR10"], found["AR100"]) == pytest.approx((0.525, 0.75, 1))


def test_of_two_objects_that_fit_as_well_the_later_is_taken():
    objects = [{"bbox": [x, 0, 40, 40]} for x in (0, 16)]
    assert figures(*saved(objects, [{"bbox": [8, 0, 40, 40], "score": 1}, {}]))[
        "AP50"
    ] == pytest.approx(1)


def test_oriented_boxes_are_grouped_by_their_rotated_area():
    truth = obbtool.Detections.from_arrays([[50, 50, 90, 10, 0.8]])
    found = obbtool.Detections.from_arrays(truth.boxes, scores=[1])
    table = obbtool.evaluate(truth, found, protocol="coco", iou=0.5, max_dets=-1).tables["coco"]
    assert [table[key] for key in ("AP50", "AP75", "APs", "APl", "AR1")] == [1, -1, 1, -1, 1]


def test_normalised_boxes_have_no_size_in_pixels():
    truth = obbtool.Detections.from_arrays([[0.1, 0.2, 0.6, 0.7]])
    found = obbtool.Detections.from_arrays(truth.boxes, scores=[1])
    table = obbtool.evaluate(truth, found, protocol="coco").tables["coco"]
    assert (table["AP"], table["APs"]) == (1, -1)


@pytest.mark.parametrize("options", [(), ("--box", "hbox")])
def test_coco_to_coco_keeps_ids_areas_and_crowds(options, rng, run):
    truth, _ = synthetic(rng, 40, 1)
    given = json.loads(Path(truth).read_text())["annotations"]
    kept = json.loads(
        run("convert", truth, *options, "--keep-classes", "class 8", "--to", "coco").stdout
    )
    keys = "id", "image_id", "category_id", "bbox", "area", "iscrowd"
    assert [[annotation[key] for key in keys] for annotation in kept["annotations"]] == [
        [annotation[key] for key in keys] for annotation in given if annotation["category_id"] == 8
    ]
    assert not any("difficult" in annotation for annotation in kept["annotations"])


def test_like_gives_named_results_the_ground_truths_ids(rng, run):
    files = synthetic(rng, 60, 100)
    verdicts = obbtool.evaluate(*files, protocol="coco").verdicts[:100]
    named = obbtool.Detections.from_arrays(
        verdicts.boxes,
        scores=verdicts.scores,
        labels=[name.title() for name in verdicts.labels],
        images=[f"val/{name}.png" for name in verdicts.images],
    )
    obbtool.write(named, "named.jsonl")
    run("convert", "named.jsonl", "--like", files[0], "-o", "a.json")
    obbtool.write(files[1], "b.json", like=files[0])
    for path in "a.json", "b.json":
        assert list(figures(files[0], path).values()) == by_pycocotools(*files)


@pytest.mark.parametrize(
    ("record", "options", "cause"),
    [
        ({"image": "Q"}, (), "no id for 1 image: 'Q'"),
        ({"label": "buoy"}, (), "no id for 1 class: 'buoy'"),
        ({}, ("--to", "csv"), "csv cannot hold"),
        ({}, ("-o", "truth.json"), "also an input"),
    ],
)
def test_like_refuses_what_pycocotools_could_not_load(record, options, cause, run):
    truth, _ = saved([{}], [])
    line = json.dumps({"image": "P0", "label": "class 1", "score": 1, "hbox": BOX} | record)
    status = 2 if "--to" in options else 1
    assert cause in run("convert", "-", "--like", truth, *options, stdin=line, status=status).stderr


def test_every_report_has_the_coco_metrics(rng, run):
    files = synthetic(rng, 60, 100)
    outputs = (word for suffix in ("csv", "md", "html") for word in ("-o", f"r.{suffix}"))
    shown = run("eval", *files, "--protocol", "coco", *outputs, "--decimals", 6).stdout
    cell = f"{figures(*files)['ARm']:.6f}".rstrip("0")
    assert all(cell in text for text in (shown, *(p.read_text() for p in Path().glob("r.*"))))
