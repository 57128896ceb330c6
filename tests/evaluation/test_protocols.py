"""Each protocol's rules, on scenes where they decide the score."""

import json

import numpy as np
import pytest

import obbtool

import scenes

table = obbtool.Detections.from_arrays
EVERY = ["dota", "mmrotate", "coco", "ultralytics", "icdar15"]


def hits(protocol, objects, found, difficult=None, **options):
    scores = np.linspace(0.9, 0.1, len(found))
    truth, detections = table(objects, difficult=difficult), table(found, scores=scores)
    result = obbtool.evaluate(truth, detections, protocol=protocol, **options)
    return result.truths, result.tp, result.fp


def by_pycocotools(truth, found):
    coco, scorer = (pytest.importorskip(f"pycocotools.{name}") for name in ("coco", "cocoeval"))

    def annotations(side):
        sizes = side.boxes[:, 2:] - side.boxes[:, :2]
        boxes = np.hstack([side.boxes[:, :2], sizes]).tolist()
        rows = zip(side.images.tolist(), side.labels.tolist(), boxes, strict=True)
        return [{"image_id": i, "category_id": c, "bbox": box} for i, c, box in rows]

    labels = coco.COCO()
    labels.dataset = {
        "images": [{"id": image} for image in range(4)],
        "categories": [{"id": label} for label in range(3)],
        # An area beyond its largest range is how it can be told to ignore an object.
        "annotations": [
            annotation | {"id": row + 1, "iscrowd": 0, "area": 1e11 if truth.difficult[row] else 1}
            for row, annotation in enumerate(annotations(truth))
        ],
    }
    labels.createIndex()
    results = [a | {"score": s} for a, s in zip(annotations(found), found.scores, strict=True)]
    run = scorer.COCOeval(labels, labels.loadRes(results), "bbox")
    run.evaluate()
    run.accumulate()
    return run.eval["precision"][..., 0, -1].mean(axis=1), run.eval["recall"][..., 0, -1].mean()


@pytest.mark.filterwarnings("ignore:coco scores only the 100")
@pytest.mark.parametrize(("seed", "count"), [(0, 100), (1, 400), (2, 400), (3, 2000), (4, 2000)])
def test_coco_equals_pycocotools_on_crowded_scenes(seed, count):
    rng = np.random.default_rng(seed)
    objects = scenes.rboxes(rng, 240, field=40)
    images, labels = np.sort(rng.integers(0, 4, 240)), rng.integers(0, 3, 240)
    seen = np.sort(rng.integers(0, 240, count))  # By image, as pycocotools breaks ties.
    guesses = np.abs(objects[seen] + rng.normal(size=(count, 5)) * 2)
    truth = table(
        scenes.as_kind(rng, objects, "hbox"),
        images=images,
        labels=labels,
        difficult=rng.random(240) < 0.2,
    )
    found = table(
        scenes.as_kind(rng, guesses, "hbox"),
        images=images[seen],
        labels=labels[seen],
        scores=rng.random(count).round(2),
    )
    aps, recall = by_pycocotools(truth, found)
    result = obbtool.evaluate(truth, found, protocol="coco")
    ours = [list(metrics.ap_by_iou.values()) for metrics in result.classes.values()]
    np.testing.assert_allclose(ours, aps.T, atol=1e-12)
    assert result.average_recall == pytest.approx(recall)


@pytest.mark.parametrize(("protocol", "found"), [*zip(EVERY, [1, 1, 2, 2, 2], strict=True)])
def test_whether_a_second_choice_counts(protocol, found):
    objects = [[0, 0, 10, 10], [2, 0, 12, 10]]
    assert hits(protocol, objects, [objects[0], [0.5, 0, 10.5, 10]]) == (2, found, 2 - found)


@pytest.mark.parametrize(
    ("protocol", "found"), [("dota", 0), ("mmrotate", 1), ("coco", 1), ("icdar15", 0)]
)
def test_whether_exactly_a_half_passes(protocol, found):
    assert hits(protocol, [[0, 0, 16, 8]], [[0, 0, 8, 8]])[1] == found


@pytest.mark.parametrize(("protocol", "count"), [*zip(EVERY, [1, 2, 1, 2, 1], strict=True)])
def test_whether_difficult_objects_count(protocol, count):
    objects = [[0, 0, 10, 10], [20, 0, 30, 10]]
    assert hits(protocol, objects, objects, [False, True]) == (count, count, 0)


def test_mmrotate_scores_against_minimum_area_rectangles():
    kite, rectangle = [[0, 0, 40, 0, 21, 10, 19, 10]], [[20, 5, 40, 10, 0]]
    assert hits("dota", kite, rectangle, iou=0.9) == (1, 0, 1)
    assert hits("mmrotate", kite, rectangle, iou=0.9) == (1, 1, 0)


def test_mmrotate_drops_thin_objects_and_says_so():
    objects = [[0, 0, 10, 10], [20, 0, 30, 1]]
    with pytest.warns(obbtool.ObbWarning, match="drops 1 object under 2 pixels"):
        assert hits("mmrotate", objects, objects) == (1, 1, 1)


def test_cocos_cap_warns_and_can_be_lifted():
    found = [[50, 50, 60, 60]] * 100 + [[0, 0, 9, 9]]
    with pytest.warns(obbtool.ObbWarning, match="drops 1 detection"):
        assert hits("coco", found[-1:], found) == (1, 0, 100)
    assert hits("coco", found[-1:], found, max_dets=-1) == (1, 1, 100)


def test_ultralytics_cannot_see_a_squares_angle():
    square, turned = [[0, 0, 10, 10, 0]], [[0, 0, 10, 10, np.pi / 4]]
    assert hits("ultralytics", square, turned, iou=0.9)[1] == 1
    assert hits("dota", square, turned, iou=0.9)[1] == 0


def test_a_perfect_result_scores_0_995_in_ultralytics():
    box = [[0, 0, 10, 10]]
    result = obbtool.evaluate(table(box), table(box, scores=[1]), protocol="ultralytics")
    assert result.map == pytest.approx(0.995)


def test_icdar_discards_what_lies_mostly_in_a_dont_care_region():
    objects = [[0, 0, 10, 10], [100, 0, 200, 100]]
    inside, half_inside = [110, 10, 120, 20], [90, 0, 110, 10]
    assert hits("icdar15", objects, [objects[0], inside, half_inside], [False, True]) == (1, 1, 1)


def test_icdar_takes_the_first_detection_and_not_the_best():
    objects, found = [[0, 0, 10, 10], [5, 0, 15, 10]], [[3, 0, 13, 10], [0, 0, 10, 10]]
    assert hits("icdar15", objects, found) == (2, 1, 1)
    assert hits("coco", objects, found) == (2, 2, 0)


def test_all_protocols_side_by_side_with_a_gap_that_adds_up(run):
    merged = run("merge", scenes.SAMPLES / "tiles").stdout

    def scored(*options):
        return run("eval", scenes.SAMPLES / "labelTxt", "-", *options, stdin=merged).stdout

    survey = json.loads(scored("--protocol", "all", "--json"))
    for name in EVERY:
        alone = json.loads(scored("--protocol", name, "--json"))
        assert survey["protocols"][name]["map50"] == pytest.approx(alone["map_by_iou"]["0.5"])
        assert f"Protocol {name}:" in scored("--protocol", "all")
    for key in "map50", "map75", "map50_95":
        gap = survey["protocols"]["ultralytics"][key] - survey["protocols"]["dota"][key]
        assert sum(step[key] for step in survey["gap"]) == pytest.approx(gap)


def test_mmrotate_1_keeps_thin_objects():
    objects = [[0, 0, 10, 10], [20, 0, 30, 1]]
    assert hits("mmrotate-1", objects, objects) == (2, 2, 0)


@pytest.mark.parametrize("protocol", ["mmrotate", "mmrotate-1"])
@pytest.mark.parametrize("kind", ["hbox", "rbox", "quad"])
@pytest.mark.filterwarnings("ignore:dropping objects under 2 pixels a side is skipped")
def test_mmrotate_gives_the_same_true_positives_in_utm(protocol, kind, rng):
    objects = scenes.rboxes(rng, 300, field=900) / [1, 1, 4, 4, 1] + [0, 0, 2.5, 2.5, 0]
    guesses = objects + rng.normal(size=(300, 5)) * [0.8, 0.8, 0, 0, 0.1]
    sides = [obbtool.convert(table, kind) for table in (objects, guesses)]
    moved = (obbtool.transform(table, [[1, 0, 5e5], [0, 1, 9e6]]) for table in sides)
    assert hits(protocol, *moved) == hits(protocol, *sides)


@pytest.mark.filterwarnings("ignore:coco scores only the 100")
@pytest.mark.parametrize("protocol", ["dota", "coco", "ultralytics", "icdar15"])
def test_many_thresholds_at_once_give_what_each_gives_alone(protocol, rng):
    objects = scenes.rboxes(rng, 40, field=100)
    boxes = np.abs(objects.repeat(4, 0) + rng.normal(0, 1, (160, 5)) * [2, 2, 2, 2, 0.1])
    flags = {"difficult": rng.random(40) < 0.2, "extras": {"iscrowd": rng.random(40) < 0.2}}
    truth = obbtool.Detections.from_arrays(objects, **flags)
    found = obbtool.Detections.from_arrays(boxes, scores=rng.random(160))
    thresholds = rng.permutation(np.linspace(0.05, 0.95, 131)).tolist()
    together = obbtool.evaluate(truth, found, protocol=protocol, iou=thresholds).map_by_iou
    for threshold in thresholds[::8] + thresholds[63:66]:
        alone = obbtool.evaluate(truth, found, protocol=protocol, iou=threshold).map
        assert together[threshold] == pytest.approx(alone, abs=1e-14)
