"""The kitti protocol, against the devkit's rules written out as plain loops."""

import json
import math
import pickle
import re
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest

import obbtool

pytestmark = pytest.mark.filterwarnings("ignore:(the mAP leaves out|kitti scores only)")

Box = namedtuple(
    "Box",
    "type truncation occlusion alpha left top right bottom h w l x y z ry score",
    defaults=["Car", 0, 0, 0, 100, 100, 200, 150, 1.5, 2, 4, 0, 1.5, 20, 0, None],
)
REGION = Box("DontCare", -1, -1, -10, 0, 0, 900, 400, -1, -1, -1, -1000, -1000, -1000, -10)
LIMITS = {"Car": 0.7, "Pedestrian": 0.5, "Cyclist": 0.5}
LEVELS = [(40, 0, 0.15), (25, 1, 0.3), (25, 2, 0.5)]
ONE = 1 / 11
"""The AP11 of a perfect result on a single object, which fills only the first slot."""


def written(folder, frames):
    Path(folder).mkdir(exist_ok=True)
    for number, boxes in enumerate(frames):
        lines = (" ".join(str(field) for field in box if field is not None) for box in boxes)
        Path(folder, f"{number:06}.txt").write_text("".join(f"{line}\n" for line in lines))
    return folder


def scored(labels, results, **options):
    folders = written("truth", labels), written("found", results)
    return obbtool.evaluate(*folders, protocol="kitti", **options)


def ap11(labels, results, metric="3d", name="Car"):
    """Of one frame, at each difficulty."""
    return pytest.approx(scored([labels], [results]).tables["kitti"][name][metric]["11"])


def overlap(found, label, metric, over_detection_size=False):
    if metric == "bbox":
        a, b = ([box.left, box.top, box.right, box.bottom] for box in (found, label))
    elif label.w < 0:
        return 0
    else:
        a, b = ([box.x, box.z, box.l, box.w, -box.ry] for box in (found, label))
    size, other = obbtool.area([a, b])
    shared = obbtool.iou([a], [b], mode="iof")[0, 0] * size
    if metric == "3d":
        shared *= max(0, min(found.y, label.y) - max(found.y - found.h, label.y - label.h))
        size, other = size * found.h, other * label.h
    return shared / (size if over_detection_size else size + other - shared)


def devkit(labels, results, name, metric, level):
    """The 41 precisions, and the 41 similarities of orientation."""
    (height, occlusion, truncation), limit = level, LIMITS[name]
    lookalike = {"Car": "Van", "Pedestrian": "Person_sitting"}.get(name)

    def counts(box):
        is_plain = box.occlusion <= occlusion and box.truncation <= truncation
        return box.type == name and box.bottom - box.top > height and is_plain

    def is_small(box):
        return abs(box.bottom - box.top) < height

    frames, recorded = [], []
    for all_labels, all_found in zip(labels, results, strict=True):
        objects = [box for box in all_labels if box.type in (name, lookalike)]
        found = dict(enumerate(box for box in all_found if box.type == name or is_small(box)))
        fits = [{j: overlap(found[j], box, metric) for j in found} for box in objects]
        regions = [box for box in all_labels if box.type == "DontCare"]
        spared = {
            j for j in found if any(overlap(found[j], r, metric, True) > limit for r in regions)
        }
        frames.append((objects, found, fits, spared))
        free = dict(found)
        for box, overlaps in zip(objects, fits, strict=True):
            if near := [j for j in free if overlaps[j] > limit]:
                best = free.pop(max(near, key=lambda j: found[j].score))
                recorded += [best.score] if counts(box) and not is_small(best) else []

    total, recall, thresholds = sum(counts(box) for frame in labels for box in frame), 0, []
    for i, score in enumerate(sorted(recorded, reverse=True)):
        if i == len(recorded) - 1 or not (i + 2) / total - recall < recall - (i + 1) / total:
            thresholds.append(score)
            recall += 1 / 40

    slots = np.zeros((2, 41))
    for slot, threshold in enumerate(thresholds):
        true = false = similarity = 0
        for objects, found, fits, spared in frames:
            free = {j: box for j, box in found.items() if box.score >= threshold}
            for box, overlaps in zip(objects, fits, strict=True):
                near = [j for j in free if overlaps[j] > limit]
                normal = [j for j in near if not is_small(free[j])]
                taken = (
                    free.pop(max(normal, key=overlaps.get) if normal else near[0]) if near else None
                )
                if normal and counts(box):
                    true += 1
                    similarity += (1 + math.cos(box.alpha - taken.alpha)) / 2
            false += sum(not is_small(box) and j not in spared for j, box in free.items())
        slots[:, slot] = true / (true + false or 1), similarity / (true + false or 1)
    return np.maximum.accumulate(slots[:, ::-1], axis=1)[:, ::-1]


def street(rng, frames):
    """Synthetic: objects in tight groups, several detections on each, and many tied scores."""

    def near(box, spread, **changes):
        moves = {
            "x": 0.3,
            "z": 0.1,
            "y": 0.1,
            "ry": 0.05,
            "left": 6,
            "right": 6,
            "top": 3,
            "alpha": 1,
        }
        moved = {
            key: getattr(box, key) + spread * size * rng.normal() for key, size in moves.items()
        }
        return box._replace(**moved, **changes)

    types = ["Car"] * 5 + ["Pedestrian"] * 2 + ["Cyclist", "Van", "Person_sitting", "Truck"]
    labels, results = [], []
    for _ in range(frames):
        places = [
            Box(x=9 * n, left=200 * n + 50, right=200 * n + 150, bottom=rng.choice([126, 141, 170]))
            for n in range(3)
        ]
        objects = [
            near(
                place,
                1,
                type=rng.choice(types),
                occlusion=rng.choice([0, 0, 0, 1, 2, 3]),
                truncation=rng.choice([0, 0, 0, 0.15, 0.3, 0.6]),
            )
            for place in places
            for _ in range(rng.integers(4))
        ]
        results.append(
            [
                near(
                    box,
                    rng.choice([0.3, 1.5]),
                    type=box.type if rng.random() < 0.8 else rng.choice(types),
                    score=rng.integers(60) - 20,
                )
                for box in objects
                for _ in range(rng.integers(4))
            ]
        )
        labels.append([*objects, REGION._replace(right=rng.uniform(100, 500))])
    return labels, results


@pytest.mark.parametrize(("seed", "frames"), [(0, 6), (1, 15), (2, 50)])
def test_every_metric_equals_the_devkits_loops(seed, frames):
    labels, results = street(np.random.default_rng(seed), frames)
    result = scored(labels, results)
    table = result.tables["kitti"]
    assert list(table) == list(LIMITS)
    for name in LIMITS:
        for metric in "bbox", "bev", "3d":
            slots = np.array([devkit(labels, results, name, metric, level) for level in LEVELS])
            for key, precisions in [
                (metric, slots[:, 0]),
                *[("aos", slots[:, 1])] * (metric == "bbox"),
            ]:
                assert table[name][key]["40"] == pytest.approx(
                    precisions[:, 1:].mean(axis=1), abs=1e-12
                )
                assert table[name][key]["11"] == pytest.approx(
                    precisions[:, ::4].mean(axis=1), abs=1e-12
                )
    counted = [name for name in LIMITS if result.classes[name].truths]
    assert result.map == pytest.approx(np.mean([table[name]["3d"]["40"][1] for name in counted]))


@pytest.mark.parametrize(("count", "ap"), [(1, 0), (20, 19 / 40), (40, 39 / 40), (41, 1), (500, 1)])
def test_a_perfect_result_on_few_objects_scores_below_1(count, ap):
    cars = [Box(x=9 * n, left=100 * n, right=100 * n + 99) for n in range(count)]
    assert scored([cars], [[car._replace(score=car.x) for car in cars]]).map == pytest.approx(ap)


@pytest.mark.parametrize(
    ("changes", "counts"),
    [
        ({"bottom": 140.01}, [1, 1, 1]),
        ({"bottom": 140}, [0, 1, 1]),
        ({"bottom": 125}, [0, 0, 0]),
        ({"truncation": 0.15}, [1, 1, 1]),
        ({"truncation": 0.3}, [0, 1, 1]),
        ({"truncation": 0.5}, [0, 0, 1]),
        ({"occlusion": 1}, [0, 1, 1]),
        ({"occlusion": 2}, [0, 0, 1]),
        ({"occlusion": 3}, [0, 0, 0]),
    ],
)
def test_the_bounds_of_each_difficulty(changes, counts):
    labels = [Box(**changes), Box("Cyclist", x=30)]  # At least one must be high enough.
    assert ap11(labels, [Box(score=1)]) == [ONE * count for count in counts]


def test_a_detection_of_exactly_the_minimum_height_counts():
    assert ap11([Box()], [Box(bottom=125, score=1)]) == [0, ONE, ONE]


@pytest.mark.parametrize(("name", "length"), [("Car", 7), ("Pedestrian", 5), ("cyclist", 5)])
def test_the_overlap_must_be_above_the_limit_of_the_class(name, length):
    for extra, ap in (0, 0), (0.01, ONE):
        found = [Box(name, l=length + extra, score=1)]
        assert ap11([Box(name, l=10)], found, name=name.title()) == [ap] * 3


@pytest.mark.parametrize(
    ("name", "other", "ap"),
    [("Car", "Van", ONE), ("Pedestrian", "Person_sitting", ONE), ("Car", "Truck", ONE / 2)],
)
def test_a_detection_on_a_similar_class_is_ignored(name, other, ap):
    found = [Box(name, x=9, score=2), Box(name, score=1)]
    assert ap11([Box(name), Box(other, x=9)], found, name=name) == [ap] * 3


def test_a_small_detection_of_any_type_can_take_an_object_in_the_first_pass():
    assert ap11([Box()], [Box(score=1), Box("Cyclist", bottom=130, score=2)]) == [0, ONE, ONE]


def test_the_second_pass_prefers_the_better_overlap_to_the_higher_score():
    labels = [Box(), Box(left=300, right=400)]
    found = [Box(left=110, alpha=math.pi, score=3), Box(score=2), Box(left=300, right=400, score=1)]
    assert ap11(labels, found, "aos") == [ONE * 2 / 3] * 3


@pytest.mark.parametrize(("metric", "ap"), [("bbox", ONE), ("bev", ONE / 2), ("3d", ONE / 2)])
def test_dont_care_ignores_a_detection_only_in_the_image(metric, ap):
    found = [Box(x=9, left=300, right=400, score=2), Box(score=1)]
    assert ap11([Box(), REGION], found, metric) == [ap] * 3


def test_ry_rotates_from_x_away_from_z_and_y_is_the_bottom():
    car, step = Box(l=10, ry=math.pi / 4), 0.5
    assert ap11([car], [car._replace(x=step, z=20 - step, score=1)]) == [ONE] * 3
    assert ap11([car], [car._replace(x=step, z=20 + step, score=1)]) == [0] * 3
    assert ap11([car], [car._replace(y=1.9, h=1.9, score=1)]) == [ONE] * 3
    assert ap11([car], [car._replace(y=1.1, h=1.9, score=1)]) == [0] * 3


@pytest.mark.parametrize(
    ("changes", "metrics"),
    [
        ({}, ["bbox", "aos", "bev", "3d"]),
        ({"alpha": -10}, ["bbox", "bev", "3d"]),
        ({"left": -1}, ["bev", "3d"]),
        ({"y": -1000, "h": -1}, ["bbox", "aos", "bev"]),
        (dict(zip("hwlxyz", REGION[8:14], strict=True)), ["bbox", "aos"]),
    ],
)
def test_a_class_gets_the_metrics_that_its_detections_give(changes, metrics):
    result = scored([[Box()]], [[Box(score=1, **changes)]])
    assert list(result.tables["kitti"]["Car"]) == metrics
    assert (result.map is not None) == ("3d" in metrics)


def test_a_class_without_detections_is_left_out_unless_all_are_asked_for():
    cars = [Box(x=9 * n) for n in range(41)]
    scene = [[*cars, Box("Cyclist")]], [[car._replace(score=car.x) for car in cars]]
    with pytest.warns(obbtool.ObbWarning, match="leaves out 'Cyclist', because"):
        assert scored(*scene).map == 1
    assert scored(*scene, mean_over="listed").map == pytest.approx(1 / 3)


def test_only_the_frames_with_a_result_file_are_scored():
    scene = [[Box()]] * 4, [[Box(score=1)], []]
    with pytest.warns(obbtool.ObbWarning, match="leaves out 2 labelled frames"):
        assert (scored(*scene).images, scored(*scene).truths) == (2, 2)
    assert scored(*scene, only_images=["000000", "000001", "000002"]).truths == 3


def test_options_choose_among_the_metrics_of_the_table(rng):
    scene = street(rng, 20)
    table = scored(*scene).tables["kitti"]["Car"]
    assert scored(*scene, ap="11point").classes["Car"].ap == table["3d"]["11"][1]
    assert scored(*scene, mode="bev").classes["Car"].ap == table["bev"]["40"][1]
    assert scored(*scene, iou=[0.7, 0.25]).classes["Car"].ap_by_iou[0.7] == table["3d"]["40"][1]
    with pytest.raises(obbtool.ObbError, match="40point"):
        scored(*scene, ap="area")


def test_batches_and_records_give_the_same_table(rng):
    whole = scored(*street(rng, 12))
    truth, found = obbtool.read("truth"), obbtool.read("found")
    first, second = obbtool.Evaluator("kitti"), obbtool.Evaluator("kitti")
    for number, name in enumerate(truth.images.table):
        (first if number % 2 else second).update(truth.on_images([name]), found.on_images([name]))
    first.merge(pickle.loads(pickle.dumps(second)))
    merged = first.compute().tables["kitti"]
    for name, metrics in whole.tables["kitti"].items():
        for metric, aps in metrics.items():
            assert merged[name][metric]["40"] == pytest.approx(aps["40"], abs=1e-12)
    for suffix in "jsonl", "csv", "npz", "parquet":
        obbtool.write(truth, f"t.{suffix}")
        obbtool.write(found, f"f.{suffix}")
        again = obbtool.evaluate(
            f"t.{suffix}", f"f.{suffix}", protocol="kitti", only_images=truth.images.table
        )
        assert again.tables == whole.tables


def test_reports_compare_tune_and_the_gate(rng, run):
    labels, results = street(rng, 30)
    result = scored(labels, results)
    scoring = "truth", "found", "--protocol", "kitti"
    outputs = (word for suffix in ("json", "csv", "md", "html") for word in ("-o", f"r.{suffix}"))
    shown = run("eval", *scoring, *outputs, "--details", "--verdicts", "v.jsonl").stdout
    cell = f"{100 * result.tables['kitti']['Car']['3d']['40'][1]:.2f}"
    assert all(
        cell in text for text in (shown, Path("r.md").read_text(), Path("r.html").read_text())
    )
    assert "3d_ap40_moderate" in Path("r.csv").read_text()
    assert list(obbtool.read("v.jsonl").extras["verdict"]).count("hit") == result.tp
    run("eval", *scoring, "--fail-under", result.map)
    run("eval", *scoring, "--fail-under", result.map + 0.001, status=3)

    worse = scored(labels, [frame[::3] for frame in results])
    written("first", results)
    compared = json.loads(
        run("compare", "truth", "first", *scoring[1:], "--json", "--resamples", 64).stdout
    )
    assert (compared["a"], compared["b"]) == pytest.approx((result.map, worse.map), abs=1e-12)
    assert compared["interval"][0] < compared["difference"] < compared["interval"][1] < 0
    assert "chosen" in json.loads(run("tune", *scoring, "--json").stdout)
    Path("first/000003.txt").unlink()
    assert "--only-images" in run("compare", "truth", "first", *scoring[1:], status=1).stderr


def test_boxes_that_lack_kittis_fields_are_refused_with_a_remedy():
    truth = obbtool.Detections.from_arrays([[0, 0, 0, 4, 2, 2, 0]], box="box3d", labels="Car")
    found = obbtool.Detections.from_arrays(truth.boxes, box="box3d", labels="Car", scores=[1])
    with pytest.raises(obbtool.ObbError, match=r"image_box.*dota"):
        obbtool.evaluate(truth, found, protocol="kitti")
    assert obbtool.evaluate(truth, found, protocol="dota", ap="40point").tp == 1
    with pytest.warns(obbtool.ObbWarning), pytest.raises(obbtool.ObbError, match="have no scores"):
        scored([[Box()]], [[Box()]])


def test_every_part_covers_only_the_classes_that_are_scored(rng):
    labels, results = street(rng, 30)
    # The detector reports cars in 3D, pedestrians only in the image, and no cyclists.
    results = [
        [box._replace(x=-1000) if box.type == "Pedestrian" else box for box in frame]
        for frame in ([box for box in frame if box.type != "Cyclist"] for frame in results)
    ]
    result = scored(labels, results, details=True)
    without = [[box for box in frame if box.type in ("Car", "Van", "DontCare")] for frame in labels]
    expected = scored(without, results, details=True)
    best = result.details["best_f1"]
    assert best["f1"] == best["classes"]["Car"]["f1"]
    assert result.classes["Cyclist"].truths > 0
    assert (result.truths, result.recall) == (expected.truths, result.classes["Car"].recall)
    assert list(best["classes"]) == ["Car"]
    for key in "best_f1", "by_orientation", "by_aspect", "calibration", "map50_95":
        assert result.details[key] == expected.details[key]
    assert result.details["errors"]["missed"] == expected.details["errors"]["missed"]
    missed = result.verdicts[result.verdicts.extras["verdict"] == "missed"]
    assert set(missed.labels) == {"Car"}
    assert "Cyclist  " not in str(result)


def test_the_details_of_a_perfect_result_are_perfect_with_few_objects():
    result = scored([[Box()]], [[Box(score=1)]], details=True)
    assert [entry["map"] for entry in result.details["by_aspect"].values()] == [1]


@pytest.mark.parametrize(
    ("options", "name"),
    [({}, "3D AP40"), ({"mode": "bev"}, "BEV AP40"), ({"ap": "11point"}, "3D AP11")],
)
def test_the_figure_has_kittis_name(options, name):
    result = scored([[Box()]], [[Box(score=1)]], **options)
    assert result.figure_name == name
    assert f"\n{name} 0." in str(result)


def test_class_iou_changes_only_the_classes_that_it_names():
    result = scored([[Box()]], [[Box(x=1, score=1)]], class_iou={"car": 0.5, "Cyclist": 0.25})
    limits = result.to_dict()["protocol"]["class_iou"]
    assert (result.tp, limits) == (1, {"Car": [0.5], "Pedestrian": [0.5], "Cyclist": [0.25]})


LIDAR_ONLY = Box(left=0, top=0, right=0, bottom=0)


@pytest.mark.parametrize("label", [LIDAR_ONLY, Box()])
@pytest.mark.parametrize("command", ["eval {0} {1}", "tune {0} {1}", "compare {0} {1} {1}"])
def test_boxes_without_image_boxes_are_refused_with_a_remedy(command, label, run):
    found = written("found", [[LIDAR_ONLY._replace(score=1)]] * 2)
    folders = written("truth", [[label, REGION]] * 2), found
    message = run(*command.format(*folders).split(), "--protocol", "kitti", status=1).stderr
    assert ("no object's" if label is LIDAR_ONLY else "no detection") in message
    remedy = " ".join(re.findall(r"--\w+ [\w.]*\w", message)).split()
    assert json.loads(run("eval", *folders, *remedy, "--json").stdout)["map"] == 1


def test_an_evaluator_refuses_them_only_if_no_batch_has_an_object_that_counts():
    def update(label):
        evaluator.update(written("truth", [[label]]), written("found", [[Box(score=1)]]))

    evaluator = obbtool.Evaluator("kitti")
    update(LIDAR_ONLY)
    with pytest.raises(obbtool.ObbError, match="no object's image box"):
        evaluator.compute()
    update(Box())
    with pytest.warns(obbtool.ObbWarning, match="appeared in several batches"):
        assert evaluator.compute().tp == 1


def test_a_slice_in_which_a_class_was_not_detected_scores_0_for_it():
    labels = [[Box(), Box("Cyclist", x=30)]] * 2
    results = [[box._replace(score=1) for box in labels[0]], [Box(score=1)]]
    slices = scored(labels, results, by="image", ap="11point").slices.values()
    assert [(part.truths, part.map) for part in slices] == [(2, ONE), (2, ONE / 2)]


def test_results_with_only_image_boxes_print_no_counts_of_3d_boxes():
    found = Box(h=-1, w=-1, l=-1, x=-1000, y=-1000, z=-1000, score=1)
    result = scored([[Box()]], [[found]], details=True)
    assert "Car 2D" in str(result)
    assert "truths" not in str(result)
    result.save("r.md")
    assert "No class is scored" in Path("r.md").read_text()
