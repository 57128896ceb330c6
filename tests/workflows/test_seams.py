"""Joining at the seams of tiles, in `merge` and `tune`."""

import json
from itertools import product

import numpy as np
import pytest
import shapely

import obbtool
from obbtool.backends import get_backend

import scenes

CASES = scenes.cases("seams")
LEFT, RIGHT = "s__1024__0___0", "s__1024__824___0"
STUB_AND_WHOLE = [(LEFT, 0.92, [930, 85, 1024, 115]), (RIGHT, 0.9, [106, 85, 356, 115])]
TWO_PIECES = [(LEFT, 0.9, [500, 470, 1024, 530]), (RIGHT, 0.8, [0, 470, 576, 530])]


def table(rows, **columns):
    images, scores, boxes = zip(*rows, strict=True)
    return obbtool.Detections.from_arrays(boxes, scores=scores, images=images, **columns)


def as_jsonl(rows, kind="hbox"):
    return scenes.jsonl(*({"image": i, "score": s, "label": "a", kind: box} for i, s, box in rows))


def outcome(merged):
    return list(zip(merged.scores.tolist(), merged.boxes.round(6).tolist(), strict=True))


def check(merged, expected):
    assert merged.scores.tolist() == [row["score"] for row in expected]
    assert merged.labels.tolist() == [row["label"] for row in expected]
    for corners, row in zip(obbtool.convert(merged.boxes, "quad"), expected, strict=True):
        found, right = (shapely.Polygon(np.reshape(c, (4, 2))) for c in (corners, row["quad"]))
        assert found.hausdorff_distance(right) < 0.01


@pytest.mark.parametrize("kind", ["quad", "rbox"])
@scenes.for_each_case(CASES)
def test_small_cases_in_either_order(case, kind):
    for records in case["records"], case["records"][::-1]:
        quads = np.array([row["quad"] for row in records], float)
        rows = zip(records, obbtool.convert(quads, kind), strict=True)
        labels = [row["label"] for row in records]
        found = table([(row["image"], row["score"], box) for row, box in rows], labels=labels)
        merged = obbtool.merge(found)
        assert merged.boxes.shape[1] == found.boxes.shape[1]
        check(merged, case["expected"])


@scenes.for_each_case(CASES)
def test_small_cases_along_y_in_a_halved_scene_with_a_pattern(case):
    def swap_axes(quad):
        return np.reshape(quad, (4, 2))[:, ::-1].ravel().astype(float)

    rows, size = [], None
    for row in case["records"]:
        _, field, x, _, y = row["image"].replace("___", "____").split("__")
        rows.append((f"s@0.5-{y}-{x}", row["score"], swap_axes(row["quad"])))
        size = None if field == "1" else int(field)
    found = table(rows, labels=[row["label"] for row in case["records"]])
    merged = obbtool.merge(found, tile_pattern="{image}@{scale}-{x}-{y}", tile_size=size)
    check(merged, [row | {"quad": 2 * swap_axes(row["quad"])} for row in case["expected"]])


def join_by_loops(rows, size):
    """The rule of the manual, for one scene and class. Returns each box's score and shape."""
    offsets = np.array([name.split("__")[2:] for name, _, _ in rows], object)
    offsets = np.array([[float(x), float(y.lstrip("_"))] for x, y in offsets])
    scores = [score for _, score, _ in rows]
    shapes = [shapely.Polygon(r[2].reshape(4, 2) + o) for r, o in zip(rows, offsets, strict=True)]
    tiles = [shapely.box(*offset, *offset + size) for offset in offsets]

    def truncates(b, a):
        for side, sign in enumerate((-1, -1, 1, 1)):
            bounds = shapes[a].bounds
            limit = sign * bounds[side] + 2 + 0.1 * (bounds[side % 2 + 2] - bounds[side % 2])
            seen = min(sign * shapes[b].bounds[side], sign * tiles[b].bounds[side])
            if sign * tiles[a].bounds[side] <= limit < seen:
                return True
        return False

    links = {}
    for a, b in product(range(len(rows)), repeat=2):
        if truncates(b, a) and shapes[a].intersects(shapes[b]):
            one, other = (shapes[k] & tiles[a] & tiles[b] for k in (a, b))
            are_alike = 2 * min(scores[a], scores[b]) >= max(scores[a], scores[b])
            if are_alike and 2 * (both := (one & other).area) > (union := (one | other).area):
                links.setdefault((a, rows[b][0]), []).append((both / union, b))
    groups = [{k} for k in range(len(rows))]
    for (a, _), partners in links.items():
        for k in (group := groups[a] | groups[max(partners)[1]]):
            groups[k] = group
    results = []
    for group in set(map(frozenset, groups)):
        members = sorted(group, key=lambda k: -scores[k])
        whole = [a for a in members if not any(truncates(b, a) for b in members)]
        around = shapely.oriented_envelope(shapely.union_all([shapes[k] for k in members]))
        results.append((scores[members[0]], shapes[whole[0]] if whole else around))
        results += [(scores[k], shapes[k]) for k in whole[1:]]
    return sorted(results, key=lambda result: -result[0])


def detect_on_tiles(rng, size, step):
    """Each tile reports a noisy rectangle around what it sees of objects that do not overlap."""
    rboxes = np.column_stack(
        [rng.uniform(0, 400, (40, 2)), rng.uniform([20, 8, 0], [220, 25, np.pi], (40, 3))]
    )
    rboxes, rows = rboxes[obbtool.nms(rboxes, rboxes[:, 2], 0.0)], []
    for quad, x, y in product(scenes.quads(rboxes), *[range(0, 400, step)] * 2):
        seen = shapely.Polygon(quad.reshape(4, 2)) & shapely.box(x, y, x + size, y + size)
        if seen.area > 20:
            corners = shapely.get_coordinates(shapely.oriented_envelope(seen))[:4] - (x, y)
            noisy = corners.ravel() + np.tile(rng.normal(0, 1.5, 2), 4)
            rows.append((f"s__{size}__{x}___{y}", rng.uniform(0.3, 1), noisy))
    return rows


@pytest.mark.parametrize(("size", "step"), [(128, 96), (100, 50), (200, 190), (128, 128)])
def test_random_scenes_agree_with_plain_loops(size, step, rng):
    rows = detect_on_tiles(rng, size, step)
    merged, expected = obbtool.merge(table(rows), 1), join_by_loops(rows, size)
    assert (len(expected) < len(rows)) == (step < size)
    assert merged.scores.tolist() == [score for score, _ in expected]
    for corners, (_, shape) in zip(merged.boxes, expected, strict=True):
        assert shapely.Polygon(corners.reshape(4, 2)).hausdorff_distance(shape) < 1e-6


@pytest.mark.parametrize("score", [0.75, 0.85])
def test_neighbours_that_overlap_are_each_joined(score):
    """The hboxes of ships that are moored at an angle overlap, here by an IoU of 0.38."""
    first = [(LEFT, 0.9, [500, 100, 1024, 200]), (RIGHT, 0.8, [0, 100, 576, 200])]
    second = [(LEFT, 0.7, [500, 145, 1024, 245]), (RIGHT, score, [0, 145, 576, 245])]
    expected = [(0.9, [500, 100, 1400, 200]), (score, [500, 145, 1400, 245])]
    assert outcome(obbtool.merge(table(first + second), 0.5)) == expected


def test_a_neighbour_that_no_other_tile_saw_is_kept():
    neighbour = LEFT, 0.85, [930, 98, 1024, 128]
    merged = obbtool.merge(table([*STUB_AND_WHOLE, neighbour]), 0.5)
    assert outcome(merged) == [(0.92, [930, 85, 1180, 115]), (0.85, neighbour[2])]


def test_objects_that_cross_at_a_seam_stay_apart():
    objects, rows = scenes.quads(np.array([[924, 500, 900, 60, a] for a in (0.17, -0.17)])), []
    for (quad, score), x in product(zip(objects, (0.9, 0.8), strict=True), (0, 824)):
        seen = shapely.Polygon(quad.reshape(4, 2)) & shapely.box(x, 0, x + 1024, 1024)
        corners = shapely.get_coordinates(shapely.oriented_envelope(seen))[:4] - (x, 0)
        rows.append((f"s__1024__{x}___0", score, corners.ravel()))
    merged = obbtool.merge(table(rows), 0.5)
    assert obbtool.iou(merged.boxes, objects, aligned=True) == pytest.approx([1, 1])


def test_ignoring_the_seams_leaves_the_stub_to_win():
    merged = obbtool.merge(table(STUB_AND_WHOLE), seams="ignore")
    assert outcome(merged) == [(0.92, [930, 85, 1024, 115])]


@pytest.mark.parametrize("method", ["hard", "fast", "soft-linear", "soft-gaussian", "fuse"])
def test_joining_comes_before_every_method(method):
    assert outcome(obbtool.merge(table(TWO_PIECES), method=method)) == [
        (0.9, [500, 470, 1400, 530])
    ]


def test_a_whole_box_under_the_score_threshold_still_replaces_its_stub(run):
    whole = [(0.92, [930, 85, 1180, 115])]
    assert outcome(obbtool.merge(table(STUB_AND_WHOLE), score_threshold=0.91)) == whole
    images, scores, boxes = zip(*STUB_AND_WHOLE, strict=True)
    shapes = {"boxes": np.reshape(boxes, (2, 1, 4)), "scores": np.reshape(scores, (2, 1, 1))}
    np.savez("tiles.npz", images=images, **shapes)
    assert outcome(obbtool.merge("tiles.npz", score_threshold=0.91)) == whole


def test_tables_are_parts_of_one_run_unless_they_are_fused():
    parts = [table([row]) for row in TWO_PIECES]
    assert outcome(obbtool.merge(parts)) == [(0.9, [500, 470, 1400, 530])]
    models = [table(TWO_PIECES), table([(name, 0.6, box) for name, _, box in TWO_PIECES])]
    assert outcome(obbtool.merge(models, method="fuse")) == [(0.75, [500, 470, 1400, 530])]


def test_a_joined_box_keeps_the_kind_heading_and_fields_of_its_best_piece(run):
    pieces = scenes.jsonl(
        {"image": LEFT, "score": 0.9, "id": 1, "rbox": [762, 500, 60, 524, -np.pi / 2]},
        {"image": RIGHT, "score": 0.8, "id": 2, "hbox": [0, 470, 576, 530]},
    )
    (joined,) = scenes.records(run("merge", "-", stdin=pieces))
    assert joined["id"] == 1
    assert joined["rbox"] == pytest.approx([950, 500, 60, 900, -np.pi / 2])


@pytest.mark.parametrize("kind", ["quad", "poly"])
def test_a_joined_quad_starts_at_the_same_corner(kind, run):
    rows = [(name, s, [r, b, r, t, x, t, x, b]) for name, s, (x, t, r, b) in TWO_PIECES]
    (joined,) = scenes.records(run("merge", "-", stdin=as_jsonl(rows, kind)))
    assert joined[kind] == pytest.approx([1400, 530, 1400, 470, 500, 470, 500, 530])


def test_other_polygons_are_left_to_nms(run):
    rows = [(n, s, [x, t, x + 9, t - 5, r, t, r, b, x, b]) for n, s, (x, t, r, b) in TWO_PIECES]
    merged = run("merge", "-", stdin=(tiles := as_jsonl(rows, "poly")))
    assert merged.stdout == run("merge", "-", "--seams", "ignore", stdin=tiles).stdout
    assert "are not joined" in merged.stderr


def test_an_object_across_thousands_of_tiles_is_one_box(rng):
    rows = [(f"s__100__{80 * k}___0", 0.5, [0, 40, 100, 40, 100, 60, 0, 60]) for k in range(9000)]
    merged = obbtool.merge(table(rows)[rng.permutation(len(rows))])
    assert outcome(merged) == [(0.5, [0, 40, 720_020, 40, 720_020, 60, 0, 60])]


@pytest.mark.parametrize("tiles", [2, 1000])
def test_piles_are_joined_without_comparing_all_their_pairs(tiles, rng, monkeypatch):
    kind, counts = type(get_backend("cpu")), []
    find = kind.pairs
    monkeypatch.setattr(kind, "pairs", lambda *a: counts.append(len((p := find(*a)).a)) or p)
    rows = [
        (f"s__1024__{x}___0", rng.uniform(0.8, 0.9), np.clip([-x, 470, 1500 - x, 530], 0, 1024))
        for x in np.resize(np.linspace(0, 800, tiles).round(2), 4000)
    ]
    merged = obbtool.merge(table([(*row, box + rng.normal(0, 1, 4)) for *row, box in rows]))
    assert merged.boxes.tolist() == [pytest.approx([0, 470, 1500, 530], abs=30)]
    assert 0 < sum(counts) < 3 * len(rows)


@pytest.mark.parametrize("flags", ["--tile-size 1024", "--tile-size 1024x600", "--image-size 1024"])
def test_a_given_size_replaces_the_estimate(flags, run):
    """Without it, the furthest box seems to end at the tile's edge."""
    rows = [("s__1__0___0", 0.9, [830, 85, 900, 115]), ("s__1__824___0", 0.8, [6, 85, 250, 115])]
    estimated, given = (run("merge", "-", *f, stdin=as_jsonl(rows)) for f in ([], flags.split()))
    assert scenes.records(estimated)[0]["hbox"] == [830, 85, 1074, 115]
    assert scenes.records(given)[0]["hbox"] == [830, 85, 900, 115]
    assert ("--tile-size" in estimated.stderr, "--tile-size" in given.stderr) == (True, False)


def test_a_size_that_is_far_too_small_is_refused():
    rows = [(name.replace("1024", "1"), *row) for name, *row in TWO_PIECES]
    with pytest.raises(obbtool.ObbError, match="762, 500, far outside a tile of 512x512"):
        obbtool.merge(table(rows), tile_size=512)


@pytest.mark.parametrize("step", [1, -1])
def test_a_given_size_is_checked_against_only_the_tiles_that_use_it(step):
    far, near = [900, 0, 990, 9], [0, 0, 9, 9]
    named, unnamed = "s__1024__0___0", "t__1__0___0"
    assert (
        len(obbtool.merge(table([(named, 1, far), (unnamed, 1, near)][::step]), tile_size=512)) == 2
    )
    with pytest.raises(obbtool.ObbError, match="far outside a tile of 512x512"):
        obbtool.merge(table([(named, 1, near), (unnamed, 1, far)][::step]), tile_size=512)


def test_an_empty_file_does_not_make_the_size_an_estimate(run, save):
    save("tiles/notes.jsonl", "")
    save("tiles/boxes.jsonl", as_jsonl(TWO_PIECES))
    assert "estimated" not in run("merge", "tiles").stderr


def test_the_size_in_a_name_is_not_overridden():
    with pytest.warns(obbtool.ObbWarning, match="`tile_size` is not used"):
        assert len(obbtool.merge(table(TWO_PIECES), 1, tile_size=512)) == 1


def test_the_error_of_an_estimated_size_is_not_taken_for_an_overlap(run):
    cars = [("s__1__0___0", 0.9, [1006, 9, 1027, 49]), ("s__1__1024___0", 0.8, [0, 9, 21, 49])]
    merged = run("merge", "-", stdin=as_jsonl(cars))
    assert len(scenes.records(merged)) == 2
    assert "If that size is right, the tiles do not overlap" in merged.stderr


@pytest.mark.parametrize(
    ("offsets", "only_touch"),
    [([0, 100, 200, 230], True), ([0, 80, 160, 260], False), ([0, 160], False), ([0], False)],
)
def test_the_summary_says_if_tiles_do_not_overlap(offsets, only_touch, run):
    tiles = as_jsonl([(f"s__100__{x}___0", 1, [40, 40, 50, 50]) for x in offsets])
    assert ("do not overlap" in run("merge", "-", stdin=tiles).stderr) == only_touch


def test_the_summary_counts_the_boxes(run):
    said = run("merge", "-", stdin=as_jsonl(STUB_AND_WHOLE + TWO_PIECES)).stderr
    assert "replaced 1 truncated box with whole ones, and joined 2 pieces into 1 box." in said
    assert "Kept 2 of 4 detections." in said


@pytest.mark.parametrize(("flags", "expected"), [("--tile-size 1024", 1), ("--seams ignore", 0)])
def test_tune_scores_what_merge_gives_with_its_config(flags, expected, run, save):
    save("truth.jsonl", as_jsonl([(scene, 1, [930, 85, 1180, 115]) for scene in "st"]))
    rows = [
        (s + name[1:].replace("1024", "1"), *row) for s in "st" for name, *row in STUB_AND_WHOLE
    ]
    save("tiles.jsonl", as_jsonl(rows))
    tuned = run("tune", "truth.jsonl", "tiles.jsonl", *flags.split(), "--json", "-o", "c.yaml")
    figures = json.loads(tuned.stdout)
    assert figures["held_out"]["before"]["map"] == expected
    assert flags.split()[0][2:] in figures["config"]["merge"]
    merged = run("merge", "tiles.jsonl", "--config", "c.yaml").stdout
    scored = json.loads(run("eval", "truth.jsonl", "-", "--json", stdin=merged).stdout)
    assert scored["map"] == figures["held_out"]["after"]["map"]
