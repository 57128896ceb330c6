import os
import shutil
import warnings
from pathlib import Path

import pytest
from PIL import Image

import obbtool

LINE = "0 0 9 0 9 9 0 9 ship 0\n"
RECORD = '{"image": "%s", "label": "ship", "score": 0.9, "hbox": [0, 0, 9, 9]}\n'
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")


@pytest.fixture(params=["folder", "zip"])
def make_input(request, save):
    def make(files):
        for name, content in files.items():
            save(f"d/{name}", content)
        if request.param == "folder":
            return "d"
        shutil.make_archive("d", "zip", ".", "d")
        return "d.zip"

    return make


def read_quietly(path, **options):
    with warnings.catch_warnings(action="error"):
        return obbtool.read(path, **options)


def test_a_subfolder_of_boxes_is_refused_and_unknown_files_share_one_warning(make_input):
    path = make_input({"a.txt": LINE, "day2/deep/b.txt": LINE, "c.dat": LINE, "e.pkl": b"\x80\4]."})
    with pytest.raises(obbtool.ObbError, match=r"day2.*recursive=True.*recursive=False"):
        obbtool.read(path)
    for recursive, images in (False, ["a"]), (True, ["a", "b"]):
        with pytest.warns(obbtool.ObbWarning, match=r"c.dat.*e.pkl") as caught:
            assert obbtool.read(path, recursive=recursive).images.tolist() == images
        assert len(caught) == 1


def test_what_plainly_holds_no_boxes_is_skipped_in_silence(make_input):
    files = {"a.txt": LINE, "a.png": "", "labels.cache": b"\x93NUMPY", "LICENSE": "Version 2.0"}
    files |= {"_SUCCESS": "", "vis/a.jpg": "", "weights/best.pt": b"\x80\2", ".git/b.txt": LINE}
    files |= {"docs/README.txt": "Hello", "args.yaml": "val: true", "notes.text": "Day 1"}
    files |= {"ImageSets/val.txt": "0001\n0002\n", "vis/a.tif.aux.xml": "<PAMDataset/>"}
    assert read_quietly(make_input(files)).images.table == ("a",)


def test_a_folder_of_subfolders_alone_says_how_to_read_them(make_input):
    with pytest.raises(obbtool.ObbError, match=r"recursive=True.*day\d"):
        obbtool.read(make_input({"day1/a.txt": LINE, "day2/b.txt": LINE}))


def test_boxes_beside_the_folder_that_a_zip_wraps_are_named(save):
    save("d/boxes/a.txt", LINE)
    save("d/more.csv", "xmin,ymin,xmax,ymax\n0,0,9,9")
    with pytest.warns(obbtool.ObbWarning, match="left out 'more.csv'"):
        assert len(obbtool.read(shutil.make_archive("d", "zip", "d"))) == 1
    assert len(read_quietly("d.zip/more.csv")) == 1


def test_recursive_reads_every_depth(make_input):
    path = make_input({"a.txt": LINE, "day2/b.txt": LINE, "day2/x/c.txt": ""})
    assert read_quietly(path, recursive=True).images.table == ("a", "b", "c")


def test_files_of_one_name_in_two_subfolders_are_two_images(save):
    for side, score in ("truth", ""), ("found", " 0.9"):
        for folder, x in ("", 0.1), ("day1/", 0.4), ("day2/", 0.7):
            save(f"{side}/{folder}a.txt", f"0 {x} 0 {x + 0.2} 0 {x + 0.2} .2 {x} .2{score}\n")
    assert obbtool.read("truth", recursive=True).images.table == ("./a", "day1/a", "day2/a")
    result = obbtool.evaluate("truth", "found", recursive=True)
    assert (result.images, result.tp) == (3, 3)
    with pytest.raises(obbtool.ObbError, match="could be any of"):
        obbtool.evaluate("truth", "found/day1", truth_recursive=True)

    for folder, width in ("", 100), ("day1", 200), ("day2", 300):
        Image.new("L", (width, 10)).save(save(f"images/{folder}/a.png", ""))
    scaled = obbtool.read("truth", recursive=True, images="images")
    assert scaled.boxes[:, 0] == pytest.approx([10, 80, 210])


def test_shards_of_one_name_keep_the_images_that_they_name(make_input):
    path = make_input({"1/part.jsonl": RECORD % "a", "2/part.jsonl": RECORD % "b"})
    assert read_quietly(path, recursive=True).images.tolist() == ["a", "b"]


def test_an_image_that_two_subfolders_name_is_not_pooled_in_silence(make_input):
    path = make_input({"1/x.jsonl": RECORD % "a", "2/y.jsonl": RECORD % "a"})
    with pytest.raises(obbtool.ObbError, match="also has an image named 'a'"):
        obbtool.read(path, recursive=True)
    inner = "d.zip/d" if path == "d.zip" else path
    assert len(obbtool.read([f"{inner}/1", f"{inner}/2"])) == 2


@posix_only
def test_links_never_loop_or_repeat_a_folder(save):
    for name in "d/a.txt", "d/day2/b.txt", "other/c.txt", "apart/e.txt":
        save(name, LINE)
    links = {"self": "self", "again": "day2", "day2/up": "..", "top": "..", "out": "../other"}
    for link, target in links.items():
        Path("d", link).symlink_to(target)
    table = read_quietly("d", recursive=True)
    assert table.images.tolist() == ["a", "b", "c"]
    assert "day2" in table.origins.locate(1)
    with pytest.raises(obbtool.ObbError, match="symbolic links"):
        obbtool.read("d/self")


@pytest.mark.parametrize("format", ["dota", "yolo"])
@pytest.mark.parametrize("name", ["license", "classes", "README", "readme.roboflow"])
def test_an_image_named_like_a_document_reads_back(name, format):
    table = obbtool.Detections.from_arrays([[0, 0, 5, 5]] * 2, images=[name, "z"], labels="ship")
    obbtool.write(table, "out/", format=format, image_size=(9, 9), classes=["ship"])
    assert obbtool.read("out").images.tolist() == [name, "z"]


def test_such_an_image_may_have_a_header_or_no_objects(make_input):
    files = {"classes.txt": f"imagesource:GoogleEarth\ngsd:0.1\n{LINE}", "license.txt": ""}
    assert read_quietly(make_input(files | {"z.txt": LINE})).images.table == (
        "classes",
        "license",
        "z",
    )


def test_real_documents_are_skipped(make_input):
    files = {"classes.txt": "0\n1\n2\n3\n4\n", "README.txt": f"Each line is like\n{LINE}"}
    files |= {"LICENSE.txt": "", "readme.dataset.txt": b"caf\xe9", "z.txt": LINE}
    assert read_quietly(make_input(files)).images.table == ("z",)


def test_eval_takes_several_inputs_as_one_detector(save, run):
    save("truth.jsonl", (RECORD % "a" + RECORD % "b").replace('"score": 0.9, ', ""))
    a, b = save("a.jsonl", RECORD % "a"), save("b.jsonl", RECORD % "b")
    done = run("eval", "truth.jsonl", a, b)
    assert "mAP50 1.0000" in done.stdout
    assert "arning" not in done.stderr
    assert "obbtool compare" in run("eval", "truth.jsonl", a, save("c.jsonl", RECORD % "a")).stderr
    assert "given twice" in run("eval", "truth.jsonl", a, b, f"./{a}", status=1).stderr
