"""`--scheduler`, against a real scheduler and two worker processes on loopback."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import obbtool

import scenes

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def cluster():
    where = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **where) as running:
        yield running


@pytest.fixture
def on_cluster(cluster):
    return "--scheduler", cluster.scheduler_address


@pytest.fixture
def shards(rng, save):
    """Five shards of three images, one of them empty, with scores that tie across them."""
    truth = [{"image": "bare"}, {"image": "unsearched", "label": "a", "rbox": [0, 0, 9, 9, 0]}]
    for shard in range(4):
        found = []
        for image in range(3 * shard, 3 * shard + 3):
            labels = ["a", "Small Car", f"only{shard}"]
            for box in scenes.rboxes(rng, 30, 200):
                record = {"image": f"P{image}", "label": str(rng.choice(labels))}
                truth.append(record | {"rbox": box.tolist(), "difficult": bool(rng.random() < 0.1)})
                record = {"image": f"val/P{image}.png", "label": record["label"].lower()}
                for near in box + rng.normal(size=(3, 5)) * [4, 4, 0.5, 0.5, 0.1]:
                    found.append(record | {"rbox": near.tolist(), "score": round(rng.random(), 1)})
        save(f"shards/{shard}.jsonl", scenes.jsonl(*rng.permutation(found)))
    save("shards/empty.jsonl", "")
    save("truth.jsonl", scenes.jsonl(*truth))
    return "shards"


def written(folder):
    assert all(path.suffix == ".jsonl" for path in Path(folder).iterdir())
    return "".join(path.read_text() for path in sorted(Path(folder).iterdir()))


@pytest.mark.parametrize(
    "options", ["", "--method soft-linear --keep-top-k 9 --decimals 1", "--method fuse"]
)
def test_nms_gives_the_records_of_one_machine(options, shards, on_cluster, run):
    paths = sorted(Path(shards).iterdir())
    sharded = run("nms", *paths, *options.split(), *on_cluster, "-o", "kept/")
    alone = run("nms", *paths, *options.split())
    assert written("kept") == alone.stdout
    assert sharded.stderr == alone.stderr.replace(".\n", " in 5 shards.\n")


def test_merge_takes_an_images_tiles_from_one_shard(on_cluster, run):
    tiles = obbtool.read(scenes.SAMPLES / "tiles")
    images = np.array([name.partition("__")[0] for name in tiles.images.tolist()])
    Path("tiles").mkdir()
    for image in set(images):
        obbtool.write(tiles[images == image], f"tiles/{image}.jsonl")
    sharded, alone = run("merge", "tiles", *on_cluster, "-o", "merged"), run("merge", "tiles")
    assert "as a scale" in sharded.stderr
    assert sharded.stderr == alone.stderr.removesuffix(".\n") + " in 4 shards.\n"
    assert written("merged") == alone.stdout
    failed = run("merge", scenes.SAMPLES / "tiles", *on_cluster, "-o", "by-class/", status=1)
    assert "all the boxes of an image must be in one shard" in failed.stderr


@pytest.mark.parametrize(
    "options",
    [
        "--unlabelled skip --iou 0.5,0.3",
        "--unlabelled background --protocol coco --max-dets 20",
        "--unlabelled skip --protocol mmrotate --mean-over listed",
        "--unlabelled skip --protocol ultralytics",
        "--unlabelled background --protocol icdar15",
    ],
)
def test_eval_gives_the_metrics_and_messages_of_one_machine(options, shards, on_cluster, run, save):
    unlabelled = {"image": "elsewhere", "label": "new", "rbox": [5, 5, 9, 9, 0], "score": 0.5}
    save("shards/unlabelled.jsonl", scenes.jsonl(unlabelled, unlabelled))
    command = "eval", "truth.jsonl", shards, "--json", *options.split()
    sharded, alone = run(*command, *on_cluster), run(*command)
    assert json.loads(alone.stdout)["map"] > 0.05
    assert (sharded.stdout, sharded.stderr) == (alone.stdout, alone.stderr)


def test_class_numbers_mean_the_same_in_every_shard(on_cluster, run, save):
    """Alone, the second shard's 1 would be taken for a COCO id, and not for an index."""
    boxes = [{"image": image, "label": image, "hbox": [0, 0, 9, 9]} for image in "ab"]
    run("convert", save("t.jsonl", scenes.jsonl(*boxes)), "--to", "coco", "-o", "t.json")
    for index, box in enumerate(boxes):
        save(f"shards/{index}.jsonl", scenes.jsonl(box | {"label": index, "score": 1}))
    assert json.loads(run("eval", "t.json", "shards", "--json", *on_cluster).stdout)["map"] == 1


@pytest.mark.parametrize("command", ["nms shards -o kept/", "eval truth.jsonl shards"])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"image": "val/P4.png", "label": "a", "hbox": [0, 0, 1, 1], "score": 1}', "P4"),
        ('{"image": "P4", "hbox": [0, 0, 1]}', "late.jsonl, line 1: hbox has 3 numbers"),
    ],
)
def test_a_split_image_or_a_bad_shard_leaves_nothing(
    command, line, message, shards, on_cluster, run, save
):
    save("shards/late.jsonl", line)
    assert message in run(*command.split(), *on_cluster, status=1).stderr
    assert sorted(os.listdir()) == ["shards", "truth.jsonl"]


class Fatal(distributed.WorkerPlugin):
    """Kills the first worker to finish a task, which takes its result with it."""

    def __init__(self, mark):
        self.mark = mark

    def transition(self, key, start, finish, **_):
        if finish == "memory":
            try:
                self.mark.touch(exist_ok=False)
            except FileExistsError:
                return
            os._exit(9)


@pytest.mark.parametrize("command", ["nms shards -o kept/", "eval truth.jsonl shards"])
def test_a_worker_may_die_part_way(command, cluster, shards, on_cluster, run, tmp_path):
    with cluster.get_client() as client:
        client.wait_for_workers(2)
        client.register_plugin(Fatal(tmp_path / "died"), name="fatal")
        sharded = run(*command.split(), *on_cluster).stdout or written("kept")
    assert (tmp_path / "died").exists()
    assert sharded == run(*command.removesuffix(" -o kept/").split()).stdout


def test_local_starts_a_cluster_of_its_own(shards, run):
    command = sys.executable, "-m", "obbtool", "eval", "truth.jsonl", shards, "--scheduler", "local"
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == (run("eval", "truth.jsonl", shards).stdout, "")


@pytest.mark.parametrize(
    "fault",
    [
        "tasks._CLOSE_SECONDS = 0",  # No worker is ever gone in time.
        "distributed.Client.close = late(distributed.Client.close)",
        "distributed.LocalCluster.close = late(distributed.LocalCluster.close)",
    ],
)
def test_a_slow_shutdown_keeps_the_result(fault, shards, run):
    program = f"""
import distributed
from obbtool.cli import main
from obbtool.workflows.cluster import tasks
def late(close):
    def timing_out(self, *arguments, **options):
        was_running = "running" in str(self.status)
        close(self, *arguments, **options)
        if was_running:
            raise TimeoutError
    return timing_out
{fault}
main()
"""
    command = sys.executable, "-c", program, "nms", shards, "--scheduler", "local", "-qo", "kept/"
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert written("kept") == run("nms", *sorted(Path(shards).iterdir())).stdout


def test_a_scheduler_that_does_not_answer_is_one_message(shards, run, monkeypatch):
    monkeypatch.setattr("obbtool.workflows.cluster.tasks._CONNECT_SECONDS", 0.2)
    with socket.socket() as unresponsive:
        unresponsive.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unresponsive.getsockname()[1]}"
        failed = run("eval", "truth.jsonl", shards, "--scheduler", address, status=1)
    assert "no Dask scheduler answers" in failed.stderr


@pytest.mark.parametrize(
    "command",
    ["nms shards", "nms shards -o k/ --across-images", "eval truth.jsonl shards --details"],
)
def test_what_needs_all_detections_in_one_place_is_refused(command, shards, run):
    assert "--scheduler" in run(*command.split(), "--scheduler", "local", status=2).stderr


def test_a_folder_of_zipped_task1_shards_is_scored(shards, on_cluster, run):
    run("nms", shards, *on_cluster, "--to", "task1", "-o", "zips/")
    alone = run("nms", *sorted(Path("zips").iterdir()), "--iou", 1).stdout
    command = "eval", "truth.jsonl", "--json"
    assert run(*command, "zips", *on_cluster).stdout == run(*command, "-", stdin=alone).stdout


@pytest.fixture
def uneven(save):
    """The second shard lacks the first class."""
    box = {"hbox": [0, 0, 9, 9], "score": 1}
    save("k/a.jsonl", scenes.jsonl(*(box | {"image": "A", "label": n} for n in ("plane", "ship"))))
    save("k/b.jsonl", scenes.jsonl(box | {"image": "B", "label": "ship"}))
    return "k"


@pytest.mark.parametrize(("format", "ship"), [("yolo", 1), ("npy", 1), ("coco", 2)])
def test_classes_are_numbered_alike_in_all_shards_or_not_at_all(
    format, ship, uneven, on_cluster, run, save
):
    command = "nms", uneven, *on_cluster, "--to", format, "--image-size", "99x99", "-o", "out/"
    assert "Pass --classes" in run(*command, status=1).stderr
    run(*command, "--classes", save("classes.txt", "plane\nship\n"))
    last = max(Path("out").iterdir())
    if format == "coco":
        assert json.loads(last.read_text())[0]["category_id"] == ship
    else:
        number = np.load(last)[0, -1] if format == "npy" else obbtool.read(last).labels[0]
        assert number == ship


@pytest.mark.parametrize("name", ["plane", "boat"])
@pytest.mark.parametrize("option", ["--background-label {}", "--class-iou {}=0.1"])
def test_a_class_is_reported_unknown_only_if_no_shard_has_it(option, name, uneven, on_cluster, run):
    command = "nms", uneven, *option.format(name).split()
    sharded, alone = run(*command, *on_cluster, "-o", "out/").stderr, run(*command).stderr
    assert sharded.replace(" in 2 shards", "") == alone
    assert ("Warning" in sharded) == (name == "boat")


def test_shards_are_neither_overwritten_nor_read_twice(uneven, on_cluster, run):
    assert (
        "already used as an input" in run("nms", uneven, *on_cluster, "-o", uneven, status=1).stderr
    )
    assert "twice" in run("nms", uneven, "k/a.jsonl", *on_cluster, "-o", "out/", status=1).stderr


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_ctrl_c_ends_a_local_cluster_quietly():
    program = """
import os, signal, time
from obbtool.workflows.cluster import tasks
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    with tasks.connect("local") as cluster:
        shards = [tasks.Shard("", None)]
        cluster.map("", lambda _: (os.killpg(0, signal.SIGINT), time.sleep(999)), shards)
except KeyboardInterrupt:
    print("stopped")
"""
    command = sys.executable, "-c", program
    done = subprocess.run(command, capture_output=True, start_new_session=True, timeout=120)
    assert (done.stdout, done.stderr) == (b"stopped\n", b"")


@pytest.mark.parametrize(("label", "options"), [(1, []), (2, ["--undo", "class-shift=1"])])
def test_a_data_set_and_its_run_score_as_on_one_machine(label, options, on_cluster, run, save):
    """The run is normalised, so the workers need the sizes that only the ground truth knows."""
    box = "0.1 0.1 0.3 0.1 0.3 0.2 0.1 0.2"
    save("set/data.yaml", "val: images/val\nnames: [plane, ship, car]")
    for name, size in ("a", (800, 400)), ("b", (400, 800)):
        Image.new("L", size).save(save(f"set/images/val/{name}.png", ""))
        save(f"set/labels/val/{name}.txt", f"1 {box}")
        save(f"run/labels/{name}.txt", f"{label} {box} 0.9")
    for where in (), on_cluster:
        assert json.loads(run("eval", "set", "run", "--json", *options, *where).stdout)["map"] == 1


def test_several_inputs_and_subfolders_are_shards(on_cluster, run, save):
    row = "0 0 9 0 9 9 0 9"
    for day in "day1", "day2":
        save(f"truth/{day}/a.txt", f"{row} ship 0")
        save(f"found/{day}/a.json", json.dumps([{"score": 0.9, "hbox": [0, 0, 9, 9]}]))
        save(f"{day}.jsonl", scenes.jsonl({"image": f"{day}/a", "score": 1, "hbox": [0, 0, 9, 9]}))
    for found in ["found"], ["day1.jsonl", "day2.jsonl"]:
        done = run("eval", "truth", *found, "--recursive", "--json", *on_cluster)
        assert json.loads(done.stdout)["map"] == 1


def test_cocos_metrics_are_those_of_one_machine_whatever_the_order_of_ids(
    on_cluster, rng, run, save
):
    def entry(image, **more):
        box = (rng.normal(size=4) * 6 + [50, 50, 32, 32]).tolist()
        return {"image_id": image, "category_id": 1, "bbox": box, **more}

    ids = [9, 2, 5]
    outline = {"segmentation": [[50, 50, 82, 50, 82, 82]]}
    truth = {
        "images": [{"id": id, "file_name": f"{20 - id}.jpg"} for id in ids],
        "categories": [{"id": 1, "name": "a"}],
        "annotations": [entry(id, iscrowd=int(n == 0), **outline) for id in ids for n in range(9)],
    }
    for number, id in enumerate(ids):
        save(f"found/{number}.json", json.dumps([entry(id, score=n % 2) for n in range(20)]))
    command = "eval", save("t.json", json.dumps(truth)), "found", "--protocol", "coco", "--json"
    assert run(*command, *on_cluster).stdout == run(*command).stdout


def test_kittis_table_is_that_of_one_machine(on_cluster, rng, run, save):
    def car(place, sharded):
        return (
            f"car 0 0 1 {place}00 0 {place}99 50 1.5 2 4 {9 * place + sharded * rng.normal()} 1 9 0"
        )

    for frame in range(9):
        save(f"truth/{frame}.txt", "\n".join(car(place, 0) for place in range(1, 7)))
        lines = (f"{car(1 + n % 6, 0.6)} {rng.integers(9)}" for n in range(frame * 2))
        save(f"found/{frame}.txt", "\n".join(lines))
    Path("found/8.txt").unlink()
    command = "eval", "truth", "found", "--protocol", "kitti", "--json"
    sharded, alone = run(*command, *on_cluster), run(*command)
    assert json.loads(alone.stdout)["map"] > 0.05
    assert (sharded.stdout, sharded.stderr) == (alone.stdout, alone.stderr)


def test_renames_apply_to_all_shards_together(shards, on_cluster, run):
    renames = "--rename-classes", "only0=a,only3=a,typo=a"
    flags = "eval", "truth.jsonl", shards, "--json", *renames
    scored = run(*flags, *on_cluster)
    assert json.loads(scored.stdout) == json.loads(run(*flags).stdout)
    assert "only0" not in json.loads(scored.stdout)["classes"]
    kept = run("nms", shards, "-o", "kept/", *renames, *on_cluster)
    assert written("kept") == run("nms", shards, *renames).stdout
    for done in scored, kept:
        assert done.stderr.count("no such class") == done.stderr.count("names 'typo', but") == 1


def test_axis_aligned_shards_are_scored_or_refused_as_on_one_machine(on_cluster, run, save):
    line = "100 0 200 100 190 110 90 10 ship 0\n"

    box = {"label": "ship", "score": 0.9, "hbox": [90, 0, 200, 110]}
    for name in "ab":
        save(f"labelTxt/{name}.txt", line)
        save(f"found/{name}.jsonl", scenes.jsonl(box | {"image": name}))
    assert "mAP50 1.0000" in run("eval", "labelTxt", "found", *on_cluster).stdout
    rotated = {"image": "b", "label": "ship", "score": 0.1, "rbox": [500, 500, 4, 2, 0.1]}
    save("found/b.jsonl", scenes.jsonl(rotated))
    message = run("eval", "labelTxt", "found", *on_cluster, status=1).stderr
    assert "a.jsonl, line 1: this detection is axis-aligned, but others are not" in message
