"""`obbtool compare` and `obbtool tune`."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import obbtool

import scenes

table = obbtool.Detections.from_arrays
IMAGES = 8


@pytest.fixture
def sides(rng):
    """Ground truth with one rare class, and two detectors of which B is the more exact."""
    objects, images = scenes.rboxes(rng, 96, 400), np.repeat(np.arange(IMAGES), 12)
    labels = np.where(np.arange(96) < 3, "rare", rng.choice(["a", "b"], 96))
    made = {"truth": table(objects, images=images, labels=labels, difficult=rng.random(96) < 0.1)}
    for name, error in ("a", 5), ("b", 2):
        seen = rng.integers(0, 96, 200)
        boxes = objects[seen] + rng.normal(size=(200, 5)) * [error, error, 0, 0, 0.05]
        made[name] = table(boxes, images=images[seen], labels=labels[seen], scores=rng.random(200))
    for name, side in made.items():
        obbtool.write(side, f"{name}.jsonl")
    return made


def compared(run, *options, b="b.jsonl"):
    return json.loads(run("compare", "truth.jsonl", "a.jsonl", b, "--json", *options).stdout)


def resampled(side, weights):
    images = np.array(side.images.tolist())
    parts = [(side[images == i], f"{i}-{n}") for i in range(IMAGES) for n in range(weights[i])]
    return obbtool.Detections.concatenate(
        [replace(part, images=table(part.boxes, images=name).images) for part, name in parts]
    )


@pytest.mark.filterwarnings("ignore:the mAP leaves out")
@pytest.mark.parametrize("protocol", ["dota", "coco", "ultralytics"])
def test_the_interval_is_that_of_evaluating_each_resample_anew(protocol, sides, run):
    differences = []
    for weights in np.random.default_rng(7).multinomial(IMAGES, [1 / IMAGES] * IMAGES, 12):
        truth, a, b = (resampled(side, weights) for side in sides.values())
        before, after = (
            obbtool.evaluate(truth, detections, protocol=protocol).map for detections in (a, b)
        )
        differences.append(after - before)
    found = compared(run, "--protocol", protocol, "--resamples", 12, "--seed", 7)
    assert found["interval"] == pytest.approx(np.quantile(differences, [0.025, 0.975]), abs=1e-12)


def test_a_better_detector_is_reported_better_and_an_equal_one_is_not(sides, run):
    better, same = compared(run), compared(run, b="a.jsonl")
    a, b = (obbtool.evaluate(sides["truth"], sides[name]).map for name in "ab")
    assert 0 < better["interval"][0] < b - a < better["interval"][1]
    assert better["difference"] == pytest.approx(b - a, abs=1e-15)
    assert (same["interval"], same["changed_images"]) == ([0, 0], [])
    assert better == compared(run) != compared(run, "--seed", 1)
    assert "B is better" in run("compare", "truth.jsonl", "a.jsonl", "b.jsonl").stdout


def test_skipped_images_are_not_resampled(sides, run):
    unlabelled = table([[0, 0, 5, 5, 0]], images="elsewhere", labels="a", scores=[1])
    obbtool.write(obbtool.Detections.concatenate([unlabelled, sides["b"]]), "more.jsonl")
    assert compared(run, "--unlabelled", "skip", "--names", "a,b", b="more.jsonl") == compared(
        run, "--unlabelled", "skip"
    )
    assert compared(run, "--unlabelled", "background", b="more.jsonl")["images"] == IMAGES + 1


@pytest.fixture
def raw(save):
    """Neighbouring ships overlap by 0.43, a car's duplicate by 0.33, and noise scores 0.1."""
    truth, found = [], []
    for image in "pqrs":
        for y in range(0, 300, 20):
            for label, x, score, is_real in (
                *[("ship", 0, 0.9, True), ("ship", 4, 0.8, True), ("ship", 50, 0.1, False)],
                *[("car", 100, 0.9 - y / 1e3, True), ("car", 105, 0.8 - y / 1e3, False)],
            ):
                box = {"image": image, "label": label, "hbox": [x, y, x + 10, y + 10]}
                truth += [box] * is_real
                found.append(box | {"score": score})
    return save("truth.jsonl", scenes.jsonl(*truth)), save("raw.jsonl", scenes.jsonl(*found))


@pytest.mark.parametrize("goal", ["map", "f1"])
def test_thresholds_tuned_by_class_give_the_reported_metric_after_nms(goal, raw, run):
    options = "--by-class", "--goal", goal, "--json", "-o", "tuned.yaml"
    found = json.loads(run("tune", *raw, *options).stdout)
    chosen = found["chosen"]["classes"]
    assert chosen["car"]["iou"] < 1 / 3 < 3 / 7 < chosen["ship"]["iou"]
    assert found["held_out"]["images"] == found["choosing"]["images"] == 2
    assert found["held_out"]["before"][goal] < found["held_out"]["after"][goal] == 1
    kept = run("nms", raw[1], "--config", "tuned.yaml").stdout
    assert json.loads(run("eval", raw[0], "-", "--json", stdin=kept).stdout)[goal] == 1


def test_the_held_out_images_do_not_affect_the_choice(run, save):
    def box(image, x, **more):
        return {"image": image, "hbox": [x, 0, x + 10, 10], **more}

    # One image wants both neighbours kept, and the other wants one of them dropped.
    truth = [box("p", 0), box("p", 5), box("q", 0), box("q", 50)]
    scored = [("p", 0), ("p", 5), ("q", 0), ("q", 5), ("q", 50)]
    found = [box(*place, score=1 - rank / 10) for rank, place in enumerate(scored)]
    paths = save("t.jsonl", scenes.jsonl(*truth)), save("d.jsonl", scenes.jsonl(*found))
    results = [json.loads(run("tune", *paths, "--json", "--seed", s).stdout) for s in range(6)]
    gains = {
        r["chosen"]["iou"]: r["held_out"]["after"]["map"] - r["held_out"]["before"]["map"]
        for r in results
    }
    assert gains == {0.5: 0, 0.3: pytest.approx(-5 / 11)}


def test_tiles_are_tuned_for_merge(run, save):
    tuned = run("tune", scenes.SAMPLES / "labelTxt", scenes.SAMPLES / "tiles")
    assert "default threshold of 0.1" in tuned.stderr
    assert run("merge", scenes.SAMPLES / "tiles", "--config", save("t.yaml", tuned.stdout)).stdout


def test_one_image_cannot_be_split(run, save):
    path = save("one.jsonl", scenes.jsonl({"hbox": [0, 0, 1, 1], "score": 1}))
    assert "two images" in run("tune", path, path, status=1).stderr


def test_both_means_are_over_one_list_of_classes(sides, run):
    stray = table([[0, 0, 5, 5, 0]], images=0, labels="other", scores=[1])
    obbtool.write(obbtool.Detections.concatenate([sides["a"], stray]), "more.jsonl")
    found = compared(run, "--mean-over", "listed", b="more.jsonl")
    assert (found["difference"], found["interval"]) == (0, [0, 0])


@pytest.mark.filterwarnings("ignore:the mAP leaves out")
def test_scene_text_is_compared_by_f1(sides, run):
    def gain(truth, *found):
        a, b = (obbtool.evaluate(truth, detections, protocol="icdar15").f1 for detections in found)
        return b - a

    draws = np.random.default_rng(0).multinomial(IMAGES, [1 / IMAGES] * IMAGES, 9)
    gains = [gain(*(resampled(side, weights) for side in sides.values())) for weights in draws]
    found = compared(run, "--protocol", "icdar15", "--resamples", 9)
    assert (found["figure"], found["difference"]) == ("f1", pytest.approx(gain(*sides.values())))
    assert found["interval"] == pytest.approx(np.quantile(gains, [0.025, 0.975]))


def test_a_class_that_finds_nothing_does_not_keep_its_false_positives(raw, run, save):
    with open(raw[0], "a") as truth, open(raw[1], "a") as found:
        for image in "pqrs" * 15:
            box = {"image": image, "label": "buoy", "hbox": [900, 0, 909, 9]}
            truth.write(scenes.jsonl(box))
            found.write(scenes.jsonl(box | {"hbox": [800, 0, 809, 9], "score": 0.99}))
    result = json.loads(run("tune", *raw, "--goal", "f1", "--by-class", "--json").stdout)
    assert result["chosen"]["classes"]["buoy"]["score_threshold"] == 0.99


def test_a_tuned_config_names_classes_as_the_detections_do(raw, run, save):
    run("convert", raw[0], "--to", "coco", "-o", "truth.json")
    numbered = Path(raw[1]).read_text().replace('"car"', "1").replace('"ship"', "2")
    run("tune", "truth.json", save("ids.jsonl", numbered), "--by-class", "-o", "tuned.yaml")
    kept = run("nms", "ids.jsonl", "--config", "tuned.yaml").stdout
    assert json.loads(run("eval", "truth.json", "-", "--json", stdin=kept).stdout)["map"] == 1
