"""Compare with the official tools' results, on real labels and the output of real detectors."""

import json
from collections import Counter

import pytest

import obbtool


@pytest.fixture
def official(data):
    return json.loads((data / "expected.json").read_text())


@pytest.mark.filterwarnings("ignore:the mAP leaves out")
@pytest.mark.parametrize("name", ["dota-val11/bbav", "dota-val11/dlpnet-merged", "ssdd/results"])
@pytest.mark.parametrize("threshold", [0.5, 0.75])
@pytest.mark.parametrize("rule", ["11point", "area"])
def test_ap_equals_the_devkits(name, threshold, rule, data, official):
    labels = (data / name).with_name("labelTxt")
    result = obbtool.evaluate(labels, data / name, iou=threshold, ap=rule, unlabelled="skip")
    expected = official[name]["dota"][f"iou{threshold}_{rule}"]
    found = {label: metrics.ap for label, metrics in result.classes.items() if metrics.truths}
    assert found == pytest.approx(expected["ap"], abs=1e-9)
    assert result.map == pytest.approx(expected["map"], abs=1e-9)


def test_merging_gives_the_devkits_boxes(data, official):
    def boxes(found):
        columns = found.images, found.labels, found.scores.round(6), found.boxes.round(1)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return Counter((*row[:3], *row[3]) for row in rows if row[1] != "small-vehicle")

    tiles = obbtool.read(data / "dota-val11/dlpnet-tiles")
    merged = obbtool.merge(tiles, seams="ignore")
    assert boxes(merged) == boxes(obbtool.read(data / "dota-val11/dlpnet-merged"))
    counts = official["dota-val11/dlpnet-tiles"]["merge"]
    assert len(obbtool.merge(tiles, 0.3, seams="ignore")) == counts["kept_at_0.3"]


@pytest.mark.filterwarnings("ignore:the mAP leaves out")
def test_joining_at_the_seams_raises_a_real_detectors_score(data):
    def score(**options):
        merged = obbtool.merge(data / "dota-val11/dlpnet-tiles", **options)
        return obbtool.evaluate(data / "dota-val11/labelTxt", merged, ap="area", unlabelled="skip")

    assert score().map > score(seams="ignore").map + 0.03


def test_every_line_of_real_label_files_is_read(data):
    paths = list((data / "formats/dota-labeltxt").rglob("*.txt"))
    assert paths
    for path in paths:
        objects = [line for line in path.read_text("utf-8-sig").splitlines() if line.count(" ") > 7]
        assert len(obbtool.read(path)) == len(objects)


def test_one_image_labelled_in_two_tools_formats_has_the_same_boxes(data):
    pairs = [
        ("rolabelimg-xml/1_80_90_0_01343.xml", "coco-bbox5/radians/val.json", None),
        ("yolo-obb-labels/P0003.txt", "dota-labeltxt/with-header/P0003.txt", (1147, 1023)),
    ]
    for first, second, size in pairs:
        a, b = (obbtool.read(data / "formats" / path, image_size=size) for path in (first, second))
        assert obbtool.iou_pairs(a, b, min_iou=0.999).a.tolist() == list(range(len(a)))


def headline_maps(result):
    return {
        "map50": result.map_by_iou[0.5],
        "map75": result.map_by_iou[0.75],
        "map50_95": result.map,
    }


@pytest.mark.parametrize("name", ["icdar2015/east-resnet50", "icdar2015/east-giou.zip"])
def test_icdar15_equals_the_competitions_script(name, data, official):
    result = obbtool.evaluate(data / "icdar2015/gt.zip", data / name, protocol="icdar15")
    found = {"precision": result.precision, "recall": result.recall, "hmean": result.f1}
    assert found | {"matched": result.tp} == pytest.approx(official[name]["icdar15"], abs=1e-9)


@pytest.mark.parametrize(
    ("truth", "found", "f1"),
    [
        ("text/ctw1500-gt.zip", "text/ctw1500-det.zip", 0.7815),
        ("icdar2015/gt.zip", "text/icdar2015-pixellink.zip", 0.8227),
    ],
)
def test_curved_and_straight_text_get_their_published_f1(truth, found, f1, data):
    result = obbtool.evaluate(data / truth, data / found, protocol="icdar15")
    assert result.f1 == pytest.approx(f1, abs=5e-5)


@pytest.mark.parametrize(
    ("name", "marker"),
    [
        ("icdar2013", "\n"),
        ("msra-td500", "\n"),
        ("paddleocr", '"points"'),
        ("hrsc-xml", "<HRSC_Object>"),
        ("dior-r-xml", "<object>"),
        ("rolabelimg-xml", "<object>"),
        ("labelme-xanylabeling-json", '"points"'),
        ("yolo-obb-predictions-json", '"rbox"'),
        ("coco-segmentation8", '"image_id"'),
    ],
)
def test_every_object_of_real_files_is_read_without_a_warning(name, marker, data):
    texts = [path.read_text("utf-8").strip() + "\n" for path in (data / "formats" / name).iterdir()]
    assert len(obbtool.read(data / "formats" / name)) == sum(
        t.count(marker) for t in texts if t[1:]
    )


def test_a_fair1m_submission(data):
    assert len(obbtool.read(data / "formats/fair1m-xml/submission.zip")) == 390


def test_coco_equals_cepdofs_scorer(data, official):
    names = "cepdof/video_0.json", "cepdof/video_0_results.json"
    sides = (obbtool.read(data / name, angle="deg-cw") for name in names)
    result = obbtool.evaluate(*sides, protocol="coco")
    assert headline_maps(result) == pytest.approx(official[names[1]]["coco"], abs=1e-9)


# Many of SSDD's labels have several minimum-area rectangles, and rounding decides OpenCV's choice.
@pytest.mark.filterwarnings("ignore:the mAP leaves out")
@pytest.mark.parametrize(
    ("name", "tolerance"), [("dota-val11/bbav", 3e-3), ("ssdd/results", 1.5e-2)]
)
def test_ultralytics_protocol_is_close_to_its_validator(name, tolerance, data, official):
    labels = (data / name).with_name("labelTxt")
    result = obbtool.evaluate(labels, data / name, protocol="ultralytics")
    assert headline_maps(result) == pytest.approx(official[name]["ultralytics"], abs=tolerance)


@pytest.mark.filterwarnings("ignore:the mAP leaves out")
def test_precision_and_recall_are_those_of_ultralytics(data):
    folder = data / "dota-val11"
    result = obbtool.evaluate(folder / "labelTxt", folder / "bbav", protocol="ultralytics")
    table = result.tables["ultralytics"]
    assert (table["precision"], table["recall"]) == pytest.approx((0.83149, 0.88022), abs=1e-4)


def test_task_2_equals_the_devkit_without_its_extra_pixel(data, run):
    run("convert", data / "dota-val11/bbav", "--to", "task2", "-o", "task2/")
    done = run("eval", data / "dota-val11/labelTxt", "task2", "--json")
    assert json.loads(done.stdout)["map"] == pytest.approx(0.877837015049, abs=1e-9)


@pytest.mark.filterwarnings("ignore:(the mAP leaves out|.*skipped the shapes)")
def test_cocos_twelve_metrics_equal_pycocotools(data, official):
    result = obbtool.evaluate(data / "coco/truth.json", data / "coco/results.json", protocol="coco")
    assert result.tables["coco"] == pytest.approx(official["coco"], abs=1e-9)


@pytest.mark.filterwarnings("ignore:(the mAP leaves out|mmrotate drops)")
@pytest.mark.parametrize(("protocol", "version"), [("mmrotate", "0.3.4"), ("mmrotate-1", "1.x")])
@pytest.mark.parametrize("name", ["dota-val11/bbav", "dota-val11/dlpnet-merged", "ssdd/results"])
@pytest.mark.parametrize("threshold", [0.5, 0.75])
def test_mmrotate_protocols_are_close_to_mmrotate(
    protocol, version, name, threshold, data, official
):
    labels = (data / name).with_name("labelTxt")
    result = obbtool.evaluate(
        labels, data / name, protocol=protocol, iou=threshold, unlabelled="skip"
    )
    expected = official["mmrotate"][version][name.removesuffix("/results")][str(threshold)]
    # Rounding decides which of several equally small rectangles OpenCV picks. SSDD has many.
    assert abs(result.tp - sum(counts["tp"] for counts in expected["classes"].values())) <= 4
    tolerance = (
        1e-3 if "ssdd" not in name else 0.08 if (version, threshold) == ("1.x", 0.5) else 2e-3
    )
    assert result.map == pytest.approx(expected["map"], abs=tolerance)
    assert result.truths == sum(counts["truths"] for counts in expected["classes"].values())


@pytest.mark.parametrize(
    ("name", "truth", "found"),
    [
        ("ctw1500", "text/ctw1500-gt.zip", "text/ctw1500-det.zip"),
        ("icdar2015-pixellink", "icdar2015/gt.zip", "text/icdar2015-pixellink.zip"),
    ],
)
def test_tiou_equals_the_official_scripts(name, truth, found, data, official):
    result = obbtool.evaluate(data / truth, data / found, protocol="tiou")
    for key in "precision", "recall", "f1":
        assert getattr(result, key) == pytest.approx(
            official["text"][name][f"tiou_{key}"], abs=1e-9
        )


@pytest.mark.filterwarnings("ignore:.*counts white space")
@pytest.mark.parametrize(("protocol", "key"), [("e2e", "plain"), ("spotting", "word_spotting")])
def test_end_to_end_text_equals_the_official_script(protocol, key, data, official):
    sides = data / "icdar2015/gt.zip", data / "text/icdar2015-e2e-synthetic.zip"
    result = obbtool.evaluate(*sides, protocol=f"icdar15-{protocol}")
    expected = official["end_to_end"]["icdar2015-e2e-synthetic"][key]
    assert {name: getattr(result, name) for name in expected} == pytest.approx(expected, abs=1e-9)


@pytest.mark.filterwarnings(
    "ignore:(the mAP leaves out|the results cover only 600|kitti scores only)"
)
@pytest.mark.parametrize("name", ["pointgnn", "three-classes"])
def test_kittis_table_equals_the_devkits(name, data, official):
    result = obbtool.evaluate(
        data / "kitti/label_2.zip", data / f"kitti/{name}.zip", protocol="kitti"
    )
    assert result.tables["kitti"] == {
        label: {
            metric: {points: pytest.approx(ap, abs=1e-9) for points, ap in aps.items()}
            for metric, aps in metrics.items()
        }
        for label, metrics in official["kitti"][name].items()
    }
