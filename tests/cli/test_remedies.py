"""Where an input leaves its meaning open, each flag that the error names gives that reading."""

import json
import re
import shlex

import pytest

import scenes

QUAD = "10 10 50 10 50 30 10 30"
CORNERS = [10, 10, 50, 10, 50, 30, 10, 30]
COMMAS = QUAD.replace(" ", ",")
SMALL = "0.1 0.1 0.5 0.1 0.5 0.3 0.1 0.3"
BOX = {"hbox": [10, 10, 50, 30]}
TRUTH = json.dumps(
    {
        "images": [{"id": id, "file_name": f"{name}.png"} for id, name in enumerate("ab", 1)],
        "categories": [{"id": id, "name": name} for id, name in enumerate("xyz", 1)],
        "annotations": [
            {"id": id, "image_id": id, "category_id": id, "bbox": [10, 10, 40, 20]} for id in (1, 2)
        ],
    }
)
RESULT = {"image_id": 1, "category_id": 1, "score": 0.5, "bbox": [10, 10, 40, 20]}
KITTI = "Car 0 0 0 10 10 50 30 {} 1 2 30 0\n"
TRACKS = "".join(f"{n // 2},{n},{n * 9},{n * 7},20,40,0.3,0.9,1,-1,-1,-1\n" for n in range(1, 30))
SCORED = "eval t.json {} --json"

DOUBTS = {
    "small boxes among larger": (
        {"a.jsonl": scenes.jsonl(BOX, {"hbox": [0.1, 0.1, 0.5, 0.3]})},
        "convert a.jsonl --image-size 100x100",
        {"--unit normalised": BOX, "--unit pixels": {"hbox": [0.1, 0.1, 0.5, 0.3]}},
    ),
    "YOLO in pixels": (
        {"a.txt": f"0 {QUAD}\n"},
        "convert a.txt --from yolo",
        {"--unit pixels": {"quad": CORNERS}},
    ),
    "lidar labels with class numbers": (
        {"a.txt": "10 5 -1 4 2 1.5 0 2\n"},
        "convert a.txt",
        {
            "--from openpcdet": {"label": 2, "box3d": [10, 5, -1, 4, 2, 1.5, 0]},
            "--columns box": {"quad": [10, 5, -1, 4, 2, 1.5, 0, 2]},
        },
    ),
    "a detector of one class": (
        {
            "t.json": json.dumps([{"label": label} | BOX for label in (0, 1)]),
            "a.jsonl": scenes.jsonl({"label": "ship", "score": 1} | BOX),
        },
        SCORED.format("a.jsonl"),
        {
            "--truth-rename-classes '*=ship'": {"tp": 1, "truths": 2},
            "--classes ship,buoy": {"tp": 1, "map": 0.5},
        },
    ),
    "every other class, among numbers": (
        {"a.jsonl": scenes.jsonl({"label": 0} | BOX)},
        "convert a.jsonl --rename-classes car=vehicle,*=other",
        {"--classes car,ship": {"label": "vehicle"}, "--classes ship,car": {"label": "other"}},
    ),
    "index or id": (
        {"t.json": TRUTH, "a.jsonl": scenes.jsonl({"image": "a", "label": 1, "score": 1} | BOX)},
        SCORED.format("a.jsonl"),
        {"--class-numbers id": {"tp": 1}, "--class-numbers index": {"tp": 0}},
    ),
    "from 0 or from 1": (
        {"a.json": json.dumps([RESULT | {"rbox": [30, 20, 40, 20, 0], "poly": CORNERS}])},
        "convert a.json --from ultralytics --classes x,y",
        {"--first-class-id 0": {"label": "y"}, "--first-class-id 1": {"label": "x"}},
    ),
    "a file name against its id": (
        {"t.json": TRUTH, "a.json": json.dumps([RESULT | {"file_name": "b.png"}])},
        SCORED.format("a.json"),
        {"--field image=file_name": {"tp": 0}, "--field _=file_name": {"tp": 1}},
    ),
    "a column that could be the image": (
        {"a.csv": "shot,label,score,xmin,ymin,xmax,ymax\nb,x,1,0,0,9,9\na,x,0.5,0,0,9,9\n"},
        "nms a.csv",
        {"--field image=shot": {"image": "a"}, "--field image=": {"shot": "b"}},
    ),
    "pandas' index of images": (
        {"a.csv": ",label,score,xmin,ymin,xmax,ymax\nb,x,1,0,0,9,9\na,x,0.5,0,0,9,9\n"},
        "nms a.csv",
        {"--field image=index": {"image": "a"}, "--field image=": {"index": "b"}},
    ),
    "a time that repeats": (
        {"a.csv": "time,score,xmin,ymin,xmax,ymax\n" + "0.5,1,0,0,9,9\n1.5,0.5,0,0,9,9\n" * 2},
        "nms a.csv --field score=score",
        {"--field image=time": {"score": 0.5}, "--field image=": {"score": 1}},
    ),
    "one object in each scene": (
        {"a.csv": "scene_id,score,xmin,ymin,xmax,ymax\n7,1,0,0,9,9\n8,0.5,0,0,9,9\n"},
        "nms a.csv",
        {"--field image=scene_id": {"image": 8}, "--field image=": {"scene_id": 7}},
    ),
    "a nested field that could be the class": (
        {"a.jsonl": scenes.jsonl(*(BOX | {"score": 1, "category": {"name": n}} for n in "xy"))},
        "nms a.jsonl",
        {"--field label=category.name": {"label": "y"}, "--field label=": {"label": None}},
    ),
    "records of lists with a name": (
        {"a.jsonl": scenes.jsonl(*({"of": n, "hbox": [BOX["hbox"]], "label": "x"} for n in "ba"))},
        "convert a.jsonl -o out/ ; convert out",
        {"--field image=of": {"image": "b"}, "--field image=": {"image": "record 2"}},
    ),
    "YOLO with two keypoints": (
        {"a.txt": "0 0.1 0.1 0.5 0.3 0.5 0.1 0.1 0.3\n" * 5},
        "convert a.txt --image-size 100x100",
        {
            "--columns label,cx/W,cy/H,w/W,h/H,_,_,_,_": {"hbox": [-15, -5, 35, 25]},
            "--box quad": {"quad": [10, 10, 50, 30, 50, 10, 10, 30]},
        },
    ),
    "a column that could be the class": (
        {"a.csv": "image,kind,score,xmin,ymin,xmax,ymax\na,x,1,0,0,9,9\na,y,0.5,0,0,9,9\n"},
        "nms a.csv",
        {"--field label=kind": {"label": "y"}, "--field label=": {"kind": "x"}},
    ),
    "a column that could be the score": (
        {"a.csv": "image,label,p,xmin,ymin,xmax,ymax\na,x,.5,0,0,9,9\n"},
        "convert a.csv -o out/ ; convert out",
        {"--field score=p": {"score": 0.5}, "--field score=": {"score": None}},
    ),
    "frames of several videos": (
        {"a.csv": "video,frame,score,xmin,ymin,xmax,ymax\nu,1,1,0,0,9,9\nv,1,0.5,0,0,9,9\n"},
        "nms a.csv",
        {"--field image=video": {"image": "v"}, "--field _=video": {"video": "u"}},
    ),
    "an angle beside an hbox": (
        {"a.jsonl": scenes.jsonl(BOX | {"tilt": 90})},
        "convert a.jsonl --to-angle deg-cw",
        {
            "--field angle=tilt --angle deg-cw": {"rbox": [30, 20, 40, 20, 90]},
            "--field _=tilt": BOX,
        },
    ),
    "corners unlike the rbox": (
        {"a.jsonl": scenes.jsonl({"rbox": [30, 20, 40, 20, 1], "corners": CORNERS})},
        "convert a.jsonl",
        {
            "--field poly=corners": {"poly": CORNERS},
            "--field _=corners": {"rbox": [30, 20, 40, 20, 1]},
        },
    ),
    "an angle in degrees": (
        {"a.csv": "cx,cy,w,h,angle_deg\n9,9,4,2,3\n"},
        "convert a.csv --to-angle deg-cw --angle-decimals 3",
        {
            "--angle deg-cw": {"rbox": [9, 9, 4, 2, 3]},
            "--angle deg-ccw": {"rbox": [9, 9, 4, 2, -3]},
        },
    ),
    "the image's width": (
        {"a.csv": "image,width,height,cx,cy,dx,dy,angle\n" + "a,640,480,9,9,4,2,0\n" * 3},
        "convert a.csv",
        {
            "--field w=dx,h=dy": {"rbox": [9, 9, 4, 2, 0]},
            "--field w=width,h=height": {"rbox": [9, 9, 640, 480, 0]},
        },
    ),
    "a 3D box and a flat one": (
        {"a.csv": "x,y,z,l,w,h,yaw,xmin,ymin,xmax,ymax\n1,2,3,4,2,1,0,10,10,50,30\n"},
        "convert a.csv",
        {"--box box3d": {"box3d": [1, 2, 3, 4, 2, 1, 0]}, "--box hbox": BOX},
    ),
    "an angle or a score": (
        {"a.csv": "10,10,50,30,0.5\n12,10,60,40,0.25\n10,10,50,30,0.75\n" * 4},
        "convert a.csv",
        {"--box rbox": {"rbox": [10, 10, 50, 30, 0.75]}, "--box hbox": BOX | {"score": 0.75}},
    ),
    "a tracker's rows": (
        {"a.txt": TRACKS},
        "convert a.txt",
        {
            "--columns image,_,xmin,ymin,w,h,angle,score,label,_,_,_": {"score": 0.9},
            "--from icdar": {"image": "a"},
        },
    ),
    "DOTA with commas": (
        {"a.txt": f"{COMMAS},ship,0\n"},
        "convert a.txt",
        {"--columns box,label,difficult": {"label": "ship"}, "--from icdar": {"label": "text"}},
    ),
    "a pentagon or a quad with text": (
        {"gt_a.txt": f"{COMMAS},5,20,7\n"},
        "convert gt_a.txt",
        {
            "--box poly": {"poly": [*CORNERS, 5, 20]},
            "--box quad": {"text": "5,20,7"},
            "--columns box,_,label,_": {"label": 20},
        },
    ),
    "a track or a fifth corner": (
        {"a.txt": f"0 {SMALL} 0.5 1\n"},
        "convert a.txt --image-size 100x100",
        {"--box poly": {"poly": [*CORNERS, 50, 100]}, "--box quad": {"score": 0.5}},
    ),
    "a sixth number in ground truth": (
        {"a.txt": "0 0.3 0.2 0.4 0.2 1\n", "b.jsonl": scenes.jsonl(BOX | {"score": 1})},
        "eval a.txt b.jsonl --image-size 100x100 --json",
        {
            "--truth-columns label,cx/W,cy/H,w/W,h/H,angle": {"tp": 0},
            "--truth-columns label,cx/W,cy/H,w/W,h/H,_": {"tp": 1},
        },
    ),
    "an object without a size in space": (
        {"a.txt": KITTI.format("1 2 4") + KITTI.format("-1 -1 -1")},
        "convert a.txt",
        {"--box hbox": BOX, "--box box3d": {"box3d": [1, 30, -2, 0, 0, 0, 0]}},
    ),
    "a subfolder of boxes": (
        {"d/a.txt": f"{QUAD} x 0\n", "d/more/b.txt": f"{QUAD} x 0\n"},
        "convert d",
        {"--recursive": {"image": "b"}, "--no-recursive": {"image": "a"}},
    ),
    "YOLO without a class list": (
        {"a.txt": f"{QUAD} ship 0\n"},
        "convert a.txt --to yolo --image-size 100x100 -o out/ ; convert out",
        {"--classes car,ship": {"label": 1}},
    ),
    "a second run": (
        {"out/Task1_y.txt": f"a 1 {QUAD}\n", "Task1_x.txt": f"a 1 {QUAD}\n"},
        "convert Task1_x.txt -o out/ ; convert out",
        {"--existing add": {"label": "y"}, "--existing replace": {"label": "x"}},
    ),
    "another format in place": (
        {"t.json": TRUTH},
        "convert t.json -o t.json ; convert t.json --box hbox",
        {"--to coco": {"image": "b"}},
    ),
}
"""The files; the command, and any that shows its result; and each remedy with the last record."""


def flags_in(text):
    return set(re.findall(r"--[a-z][a-z-]*", text))


@pytest.mark.parametrize(
    ("doubt", "remedy"), [(doubt, remedy) for doubt in DOUBTS for remedy in DOUBTS[doubt][2]]
)
def test_a_remedy_works(doubt, remedy, run, save):
    files, commands, remedies = DOUBTS[doubt]
    for name, content in files.items():
        save(name, content)
    first, *others = map(shlex.split, commands.split(";"))
    error = run(*first, status=1).stderr.partition("Error:")[2]
    assert flags_in(error) <= flags_in(" ".join(remedies))
    is_an_example = remedy.startswith(("--columns", "--classes"))
    assert " ".join(remedy.split()[: 1 if is_an_example else 2]) in error

    printed = [run(*command).stdout for command in ([*first, *shlex.split(remedy)], *others)][-1]
    last = json.loads(printed if "--json" in first else printed.splitlines()[-1])
    assert {key: last.get(key) for key in remedies[remedy]} == remedies[remedy]


def test_a_flag_is_quoted_for_the_shell(run, save):
    save("a.csv", "xmin,ymin,xmax,ymax,Tilt (cw)\n0,0,4,2,1\n")
    flag = re.search(
        r"To ignore this field, pass (.*)\.", run("convert", "a.csv", status=1).stderr
    )[1]
    assert scenes.records(run("convert", "a.csv", *shlex.split(flag)))[0]["hbox"] == [0, 0, 4, 2]


@pytest.mark.parametrize("name", ["pci", "meta.pci"])
def test_a_misspelt_field_of_records_is_refused(name, run):
    line = scenes.jsonl(BOX | {"pic": "a", "meta": {"pic": "a"}})
    error = run("convert", "-", "--field", f"image={name}", stdin=line, status=1).stderr
    assert f"no field is named '{name}'" in error


@pytest.mark.parametrize(("id", "flags"), [(90, []), (1, ["--class-numbers", "id"])])
def test_a_list_cannot_name_category_ids_but_their_ground_truth_can(id, flags, run, save):
    save("t.json", TRUTH.replace('"id": 3, "name"', '"id": 90, "name"'))
    save("a.json", json.dumps([RESULT | {"category_id": id}]))
    assert "--like" in run("convert", "a.json", "--classes", "x,y,z", *flags, status=1).stderr
    run("convert", "a.json", "--like", "t.json", "-o", "named.json")
    (record,) = scenes.records(run("convert", "named.json", "--classes", "x,y,z"))
    assert record["label"] == {1: "x", 90: "z"}[id]


def test_a_gap_in_a_list_of_classes_is_refused(run):
    assert "contains an empty name" in run("convert", "-", "--classes", "a,,b", status=1).stderr


def test_fields_may_describe_a_table_beside_records(run, save):
    save("a.csv", "image,p,at\na,0.5,0 0 4 2\n")
    save("b.jsonl", scenes.jsonl({"image": "b", "score": 1} | BOX))
    done = run("convert", "a.csv", "b.jsonl", "--field", "score=p,hbox=at")
    assert [record["score"] for record in scenes.records(done)] == [0.5, 1]
    assert "no field 'p', so the field 'score' is read instead" in done.stderr


def test_a_misspelt_field_never_falls_back_on_the_records_key(run):
    line = scenes.jsonl(BOX | {"image": "a", "pic": "b"})
    error = run("convert", "-", "--field", "image=pci", stdin=line, status=1).stderr
    assert "no field is named 'pci'" in error
