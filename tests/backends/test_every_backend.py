"""Every operator on every backend, compared with `cpu`. tests/ops checks `cpu` itself.

Sizes are primes, so that no block or bin divides them.
"""

import json
from dataclasses import replace

import numpy as np
import pytest
import shapely
import torch

import obbtool
from obbtool.backends import Groups, get_backend, portable
from obbtool.core.polygons import clip_polygons

import exact
import scenes

precisions = pytest.mark.parametrize("precision", ["float32", "float64"])
forms = pytest.mark.parametrize("kind", ["hbox", "rbox", "dart"])


def assert_close(found, expected, backend, is_zero=None, margin=0):
    is_double = str(backend.place(expected[:0]).dtype).endswith("float64")
    assert found.dtype == expected.dtype
    assert found.shape == expected.shape
    np.testing.assert_array_less(abs(found - expected) - margin, 1e-9 if is_double else 1e-4)
    assert (found <= margin)[expected == 0 if is_zero is None else is_zero].all()
    assert found.max(initial=0) <= 1


def assert_agrees(a, b, backend, **options):
    found, expected = (obbtool.iou(a, b, backend=engine, **options) for engine in (backend, "cpu"))
    assert expected.any()
    assert_close(found, expected, backend)


def as_matrix(pairs, shape):
    matrix = np.zeros(shape, pairs.iou.dtype)
    matrix[pairs.a, pairs.b] = pairs.iou
    assert np.count_nonzero(matrix) == len(pairs.a)
    return matrix


@precisions
@pytest.mark.parametrize(
    ("first", "second", "mode"),
    [
        *(("rbox", "rbox", mode) for mode in ("iou", "iof", "ios")),
        ("hbox", "hbox", "iou"),
        ("hbox", "rbox", "ios"),
        ("quad", "dart", "iou"),
        ("star", "rbox", "iof"),
    ],
)
def test_overlaps_agree_with_cpu(first, second, mode, precision, rng, each_backend):
    a, b = (
        scenes.boxes(rng, n, kind, 150).astype(precision)
        for n, kind in ((67, first), (131, second))
    )
    assert_agrees(a, b, each_backend, mode=mode)
    assert_agrees(a, b[:67], each_backend, mode=mode, aligned=True)
    pairs = obbtool.iou_pairs(a, b, mode=mode, backend=each_backend)
    assert_close(as_matrix(pairs, (67, 131)), obbtool.iou(a, b, mode=mode), each_backend)


@pytest.mark.parametrize(("precision", "orders"), [("float32", 4), ("float64", 4), ("float64", 13)])
@pytest.mark.parametrize("as_quads", [False, True])
def test_thin_tiny_and_edge_sharing_boxes_agree_with_cpu(
    as_quads, precision, orders, rng, each_backend
):
    sides = scenes.awkward_pairs(rng, 4099, orders)
    a, b = ((scenes.quads(side) if as_quads else side).astype(precision) for side in sides)
    # A GPU's sine can differ from the host's in the last bit, which moves an rbox's edges by that
    # fraction of its length. For `iof`, that error is relative to the smaller box's width.
    lengths = np.stack([side[:, 2:4] for side in sides])
    ratios = {
        "iou": (lengths.max(2) / lengths.min(2)).max(0),
        "iof": lengths.max((0, 2)) / lengths.min((0, 2)),
    }
    has_other_sine = getattr(each_backend.place(a), "is_cuda", False) and not as_quads
    for p, q, mode in (a, b, "iou"), (b, a, "iof"):
        margin = 2e-16 * ratios[mode] if has_other_sine else 0
        found, expected = (
            obbtool.iou(p, q, aligned=True, mode=mode, backend=backend)
            for backend in (each_backend, "cpu")
        )
        # cpu rounds the smallest overlaps to 0. If a backend does not, the overlap must be real.
        is_zero = expected == 0
        for k in np.flatnonzero(is_zero & (found > 0)):
            is_zero[k] = exact.overlaps(p[k].tolist(), q[k].tolist())[mode] == 0
        assert_close(found, expected, each_backend, is_zero, margin)


@forms
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_overlaps_agree_at_any_scale_and_offset(kind, precision, rng, each_backend):
    scales_and_offsets = [(1, 4e6), (1e-4, 0.5), (1e-25, 0), (1e30, 0)]
    scales_and_offsets += [(1e-7, 120), (1, 1e13), (1e-200, 0), (1e95, 0)] * (
        precision == "float64"
    )

    def side():
        moved = [
            scenes.rboxes(rng, 5, 30) * [s, s, s, s, 1] + [o, o, 0, 0, 0]
            for s, o in scales_and_offsets
        ]
        return scenes.as_kind(rng, np.vstack(moved), kind).astype(precision)

    assert_agrees(side(), side(), each_backend)


def test_overlaps_agree_at_any_angle(each_backend):
    boxes = np.float32([[0, 0, 40, 10, 1.1 * 2.0**power] for power in range(0, 126, 3)])
    assert_agrees(boxes, boxes, each_backend)


def test_pairs_that_other_tools_get_wrong_are_correct(each_backend):
    by_kinds = {}
    for case in scenes.cases("iou"):
        by_kinds.setdefault((len(case["a"]), len(case["b"])), []).append(case)
    for cases in by_kinds.values():
        a, b, expected = (
            np.array([case[key] for case in cases], float) for key in ("a", "b", "iou")
        )
        assert_close(obbtool.iou(a, b, aligned=True, backend=each_backend), expected, each_backend)


@forms
@precisions
def test_a_box_against_itself_is_exactly_one_and_no_area_is_zero(
    kind, precision, rng, each_backend
):
    rboxes = scenes.rboxes(rng, 307) * np.where(rng.random((307, 1)) < 0.5, 1, [1, 1, 1, 1e-2, 1])
    rboxes[:7, 3:] = 0
    boxes = scenes.as_kind(rng, rboxes, kind).astype(precision)
    found = obbtool.iou(boxes, boxes, aligned=True, backend=each_backend)
    assert found.tolist() == [0] * 7 + [1] * 300


def test_pairs_stay_within_images_with_huge_boxes_outliers_and_clusters(rng, each_backend):
    boxes = scenes.rboxes(rng, 701, 600)
    boxes[:9, 2:4] *= 10.0 ** np.arange(9)[:, None] ** 0.5
    boxes[9:40, :2] = 10.0 ** np.arange(0, 62, 2)[:, None]
    boxes[40:80] = boxes[40]
    images = np.minimum(rng.integers(0, 90, 701), 30)
    a = obbtool.Detections.from_arrays(boxes, images=images)
    found, expected = (
        obbtool.iou_pairs(a, a[images != 3], min_iou=0.1, backend=b) for b in (each_backend, "cpu")
    )
    assert np.array_equal(found[:2], expected[:2])
    assert_close(found.iou, expected.iou, each_backend)
    assert np.array_equal(*(obbtool.match(a, a[::2], backend=b).b for b in (each_backend, "cpu")))


@forms
@precisions
def test_nms_finds_the_same_suppressors_as_cpu(kind, precision, rng, each_backend):
    boxes, _ = scenes.crowd(rng, 61, kind, field=200)
    groups = Groups(boxes.astype(precision), np.array([0, 1, 1, 250, 305]))
    arguments = groups, "iou", np.array([0.3], precision)
    assert np.array_equal(
        each_backend.suppress(*arguments), get_backend("cpu").suppress(*arguments)
    )


@precisions
def test_an_overlap_at_the_threshold_is_decided_as_on_cpu(precision, rng, each_backend):
    full_boxes = np.column_stack(
        [np.arange(211) * 100, np.zeros(211), [[40, 10]] * 211, rng.uniform(-3, 3, 211)]
    )
    boxes = np.vstack([full_boxes, full_boxes * [1, 1, 0.3, 1, 1]]).astype(precision)
    kept = (obbtool.nms(boxes, -np.arange(422), 0.3, backend=b) for b in (each_backend, "cpu"))
    assert np.array_equal(*kept)


@precisions
def test_at_a_threshold_of_0_a_tiny_overlap_counts(precision, rng, each_backend):
    left = np.column_stack([np.zeros(101), np.arange(101) * 20, [[100, 10, 0]] * 101])
    right = left + np.outer(100 - 10 ** rng.uniform(-6, -3, 101), [1, 0, 0, 0, 0])
    boxes = np.vstack([left, right]).astype(precision)
    assert np.array_equal(
        *(obbtool.nms(boxes, -np.arange(202), 0, backend=b) for b in (each_backend, "cpu"))
    )


def test_nms_keeps_every_second_box_of_a_chain(each_backend):
    chain = np.arange(151.0)[:, None] * [1, 0, 1, 0] + [0, 0, 4, 1]
    assert obbtool.nms(chain, -np.arange(151), 0.5, backend=each_backend).tolist() == [
        *range(0, 151, 2)
    ]


@pytest.mark.parametrize("eta", [1, 0.99])
def test_nms_of_dense_clusters_limits_the_pairs_in_each_round(eta, rng, each_backend, monkeypatch):
    boxes = scenes.rboxes(rng, 97, 300)[np.minimum(rng.integers(0, 300, 503), 96)]
    scores, pair_counts = rng.random((1, 503)), [0]
    if hasattr(each_backend, "device"):
        greedy = each_backend._decide_round
        monkeypatch.setattr(portable, "_PAIRS_PER_BOX", 16)
        monkeypatch.setattr(portable, "_SPARE_BATCHES", 0)
        monkeypatch.setattr(
            each_backend, "_decide_round", lambda *a: pair_counts.append(len(a[1].a)) or greedy(*a)
        )
    options = {"nms_threshold": 0.8, "nms_eta": eta}
    found, expected = (
        obbtool.multiclass_nms(boxes, scores, **options, backend=b) for b in (each_backend, "cpu")
    )
    assert np.array_equal(found.index, expected.index)
    assert max(pair_counts) <= 16 * 503


def test_small_batches_and_chunks_give_the_same_results(rng, each_backend, monkeypatch):
    if hasattr(each_backend, "device"):
        each_backend.device = replace(each_backend.device, batch=997)
    monkeypatch.setattr(portable, "_CHUNK_ELEMENTS", 3000)
    a, b = scenes.rboxes(rng, 61), scenes.rboxes(rng, 2003)
    assert_agrees(a, b[:101], each_backend)
    assert_agrees(b, b[::-1], each_backend, aligned=True)
    assert np.array_equal(*(obbtool.nms(a, a[:, 0], 0.2, backend=e) for e in (each_backend, "cpu")))


@pytest.mark.parametrize(
    "name", ["iou_one_ulp_above_threshold", "iou_compared_in_float32", "mixed_2", "box_size_8_eta"]
)
def test_multiclass_nms_equals_paddle(name, each_backend):
    (case,) = (case for case in scenes.cases("multiclass_nms")["cases"] if case["name"] == name)
    boxes, scores = (np.array(case[key], np.float32) for key in ("boxes", "scores"))
    kept = obbtool.multiclass_nms(boxes, scores, **case["params"], backend=each_backend)
    assert kept.index.ravel().tolist() == case["index"]


@pytest.mark.parametrize(
    "options",
    [
        {"method": "fuse", "mode": "ios"},
        {"method": "soft-gaussian"},
        {"method": "fast", "mode": "probiou"},
        {"mode": "iof"},
    ],
    ids=str,
)
def test_other_nms_methods_agree_with_cpu(options, rng, each_backend):
    boxes, _ = scenes.crowd(rng, 23, field=150)
    found = obbtool.Detections.from_arrays(boxes + [5e5, 4e6, 0, 0, 0], scores=rng.random(115))
    kept, expected = (obbtool.suppress(found, **options, backend=b) for b in (each_backend, "cpu"))
    assert kept.boxes == pytest.approx(expected.boxes, abs=1e-6)
    assert kept.scores == pytest.approx(expected.scores, abs=1e-4)


def test_probiou_keeps_its_precision_at_map_coordinates(rng, each_backend):
    a, b = (scenes.rboxes(rng, n) + [5e5, 4e6, 0, 0, 0] for n in (31, 43))
    a[:, 3] /= 10 ** rng.uniform(0, 2, 31)
    b[:31] = a + rng.normal(size=(31, 5)) * 10 ** rng.uniform(-7, -2, (31, 1))
    found, expected = (obbtool.iou(a, b, mode="probiou", backend=e) for e in (each_backend, "cpu"))
    assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int16"])
def test_anchors_have_the_same_bits(dtype, each_backend):
    base = np.array([[-22, -10, 25, 13], [-7, -30, 9, 31]], dtype)
    grid = {
        "feat_width": 37,
        "feat_height": 5,
        "spatial_scale": 0.25 if dtype == "float64" else 0.3,
    }
    grid["quant_scale"] = 0.125 if dtype == "int16" else None
    found, expected = (obbtool.grid_anchors(base, **grid, backend=b) for b in (each_backend, "cpu"))
    assert (found.dtype, found.tobytes()) == (dtype, expected.tobytes())


@pytest.mark.parametrize("tensors", [False, True])
def test_empty_input_gives_empty_results(tensors, each_backend, device):
    convert = (lambda array: torch.tensor(array, device=device)) if tensors else np.asarray
    none, one, options = (
        convert(np.empty((0, 5))),
        convert(np.ones((1, 8))),
        {"backend": each_backend},
    )
    assert obbtool.iou(none, one, **options).shape == (0, 1)
    assert obbtool.iou(one, none, mode="probiou", **options).shape == (1, 0)
    assert obbtool.iou(none, none, aligned=True, **options).shape == (0,)
    assert (
        obbtool.iou_pairs(one, none, **options).a.shape
        == obbtool.match(none, one, **options).a.shape
        == (0,)
    )
    assert obbtool.nms(none, none[:, 0], 0.5, labels=none[:, 0], **options).shape == (0,)
    assert obbtool.nms(one, one[:, 0], 0.5, **options).tolist() == [0]
    assert obbtool.multiclass_nms(none, none.T, **options).counts.tolist() == [0]
    grid = {"feat_width": 2, "feat_height": 2, "spatial_scale": 1}
    assert obbtool.grid_anchors(none, **grid, **options).shape == (0, 5)


@pytest.mark.parametrize("kind", ["rbox", "quad"])
def test_strided_tensors_give_tensors_on_their_device(kind, rng, each_backend, device):
    boxes, scores = scenes.crowd(rng, 13, kind, field=100)
    boxes = boxes[:, [2, 3, 0, 1, 4, 5, 6, 7]] if kind == "quad" else boxes  # Self-crossing.
    boxes, labels = boxes.astype(np.float32), rng.integers(0, 3, 65)

    def strided(array):
        view = torch.tensor(np.repeat(array, 2, axis=-1), device=device)[..., ::2]
        assert not view.is_contiguous()
        return view

    calls = [
        lambda convert, **options: obbtool.iou(convert(boxes), convert(boxes)[::2], **options),
        lambda convert, **options: obbtool.iou(
            boxes[::-1], convert(boxes), aligned=True, **options
        ),
        lambda convert, **options: (
            obbtool.iou_pairs(convert(boxes), boxes, min_iou=0.1, **options).b
        ),
        lambda convert, **options: obbtool.nms(
            convert(boxes), convert(scores), 0.3, labels=convert(labels), **options
        ),
        lambda convert, **options: obbtool.nms(
            convert(boxes), scores, -1, labels=labels, **options
        ),
        lambda convert, **options: (
            obbtool.multiclass_nms(convert(boxes), convert(scores[None]), **options).rows
        ),
        lambda convert, **options: obbtool.grid_anchors(
            convert(boxes[:, :4]), feat_width=3, feat_height=2, spatial_scale=1, **options
        ),
    ]
    for call in calls:
        found, expected = call(strided, backend=each_backend), call(np.asarray, backend="cpu")
        assert (found.device, found.cpu().numpy().dtype) == (device, expected.dtype)
        np.testing.assert_allclose(found.cpu(), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("boxes", "scores", "message"),
    [
        ([[0, 0, 1, 1], [0, np.nan, 1, 1]], [1, 1], r"boxes\[1\].*nan"),
        ([[0, 0, 1, 1, 0], [0, 0, 1, -1, 0]], [1, 1], r"boxes\[1\].*negative side"),
        ([[0, 0, 1, 1]], [np.inf], r"scores\[0\]"),
        ([[0, 0, 1, 1, 1, 1]], [1], r"shape \(1, 6\)"),
    ],
)
def test_bad_tensors_are_refused(boxes, scores, message, each_backend, device):
    arguments = (torch.tensor(values, device=device) for values in (boxes, scores))
    with pytest.raises(obbtool.ObbError, match=message):
        obbtool.nms(*arguments, 0.5, backend=each_backend)


def test_clipped_polygons_have_the_overlaps_of_their_shapes(each_backend, rng):
    """They have repeated corners, and edges that run back along each other."""
    quads, others = (scenes.quads(scenes.rboxes(rng, 60, field=20)) for _ in range(2))
    strips = np.hstack([low := rng.uniform(0, 10, (60, 2)), low + rng.uniform(1, 20, (60, 2))])
    clipped = clip_polygons(quads, strips)
    a, b = (shapely.polygons(side.reshape(-1, 4, 2)) for side in (quads, others))
    expected = shapely.area(a & b & shapely.box(*strips.T)) / shapely.area(b)
    found = obbtool.iou(others, clipped, mode="iof", aligned=True, backend=each_backend)
    assert found == pytest.approx(expected, abs=1e-5)
    assert np.count_nonzero(expected) > 20


def test_seams_are_joined_as_on_the_cpu(each_backend):
    rows = [
        row | {"image": f"{number}{row['image']}"}
        for number, case in enumerate(scenes.cases("seams"))
        for row in case["records"]
    ]
    quads, scores, images, labels = (
        [row[key] for row in rows] for key in ("quad", "score", "image", "label")
    )
    tiles = obbtool.Detections.from_arrays(quads, scores=scores, images=images, labels=labels)
    merged, expected = obbtool.merge(tiles, backend=each_backend), obbtool.merge(tiles)
    assert merged.boxes.tolist() == expected.boxes.tolist()
    assert merged.scores.tolist() == expected.scores.tolist()


@pytest.mark.parametrize("name", ["cuda", "mlu-stub", "torch:cpu"])
def test_every_command_uses_the_backend_flag(name, rng, run, monkeypatch):
    if name == "cuda":
        pytest.importorskip("triton")
    np.savez("head.npz", deltas=rng.normal(0, 0.2, (16, 5)), scores=rng.normal(size=(16, 2)))
    pyramid, marina = (
        ("--image-size", 32, "--strides", 8, "--scales", 4),
        scenes.SAMPLES / "labelTxt/marina.txt",
    )
    run("merge", scenes.SAMPLES / "tiles", "-o", "merged.jsonl")
    commands = [
        ("iou", marina, marina, "--pairs"),
        ("nms", "merged.jsonl", "--iou", 0.01, "--class-agnostic"),
        ("merge", scenes.SAMPLES / "tiles"),
        ("eval", scenes.SAMPLES / "labelTxt", "merged.jsonl", "--json"),
        ("anchors", *pyramid),
        ("anchors", *pyramid, "--coverage", marina, "--json"),
        ("decode", "head.npz", *pyramid),
    ]

    def numbers(result):
        found = []
        for text in [result.stdout] if "--json" in command else result.stdout.splitlines():
            json.loads(
                text,
                parse_float=lambda n: found.append(float(n)),
                parse_int=lambda n: found.append(int(n)),
            )
        return found

    place, placed = portable.Device.place, []
    monkeypatch.setattr(portable.Device, "place", lambda *a: placed.append(1) or place(*a))
    for command in commands:
        expected = numbers(run(*command))
        assert not placed
        assert numbers(run(*command, "--backend", name)) == pytest.approx(expected, abs=1e-4)
        assert placed
        placed.clear()
