"""The layouts of scene text, in which corners and transcriptions share a line."""

import re
from pathlib import Path

import pytest

import obbtool

import scenes

QUAD = [100, 100, 140, 90, 150, 120, 110, 130]
PENTAGON, HEXAGON = [*QUAD, 90, 115], [*QUAD, 95, 125, 90, 110]


def line(numbers, *rest):
    return ",".join(map(str, [*numbers, *rest])) + "\n"


@pytest.fixture
def read(save, run):
    """Convert some lines to records, and check that there is no warning."""

    def records(name, *lines, options=()):
        done = run("convert", save(name, "".join(lines)), *options)
        assert "Warning" not in done.stderr
        return [
            {k: v for k, v in r.items() if k not in ("image", "label")}
            for r in scenes.records(done)
        ]

    return records


@pytest.mark.parametrize("text", ["7", "0.5", "1,000", "1,000,000", "a,1,2", "Infinity"])
@pytest.mark.parametrize("box", [{"quad": QUAD}, {"poly": HEXAGON}, {"hbox": [1, 2, 30, 40]}])
def test_in_ground_truth_the_last_field_is_text(text, box, read):
    assert read("gt_a.txt", line(*box.values(), text)) == [{"text": text} | box]


def test_if_any_line_ends_in_text_then_all_lines_do(read):
    lines = line(HEXAGON, "exit"), line(HEXAGON, 5, 50), line(QUAD, 0.5)
    found = read("a.txt", *lines, options=["--box", "poly"])
    with pytest.raises(obbtool.ObbError, match=r'line 2: .*box="poly"'):
        obbtool.read("a.txt")
    assert [record["text"] for record in found] == ["exit", "5,50", "0.5"]


def test_results_have_corners_and_an_optional_score(read):
    assert read("res_a.txt", line(HEXAGON, 1), line(QUAD, 0.5)) == [
        {"score": 1, "poly": HEXAGON},
        {"score": 0.5, "quad": QUAD},
    ]
    assert read("res_a.txt", line(QUAD), line(PENTAGON)) == [{"quad": QUAD}, {"poly": PENTAGON}]
    assert read("res_a.txt", line(QUAD + QUAD[:2])) == [{"quad": QUAD}]


def test_ten_numbers_are_ambiguous_and_both_remedies_work(save, read):
    with pytest.raises(obbtool.ObbError, match=r'line 1: .*box="poly".*box="quad"'):
        obbtool.read(save("gt_a.txt", line(PENTAGON, "a")))
    assert read("gt_a.txt", line(PENTAGON, "a"), options=["--box", "poly"])[0]["poly"] == PENTAGON
    assert read("gt_a.txt", line(PENTAGON, "a"), options=["--box", "quad"])[0]["text"] == "90,115,a"


def test_numbers_far_from_a_quad_are_not_taken_for_corners(save):
    with pytest.raises(obbtool.ObbError, match="may be more corners"):
        obbtool.read(save("gt_a.txt", line([n + 900 for n in QUAD], 1, 2, 3, 4, 5)))
    assert obbtool.read("gt_a.txt", box="quad").extras["text"].tolist() == ["1,2,3,4,5"]


def test_other_lines_or_files_can_show_polygons(save, read):
    assert read("gt_a.txt", line(PENTAGON, "a"), line(HEXAGON, "b"))[0]["poly"] == PENTAGON
    save("gt/a.txt", line(PENTAGON, "a"))
    save("gt/b.txt", line(HEXAGON, "b"))
    assert obbtool.read("gt")[0].boxes.tolist() == [PENTAGON]


def test_a_number_is_a_transcription_if_other_results_have_text(save):
    save("found/res_a.txt", line(QUAD, 24))
    with pytest.raises(obbtool.ObbError, match="may be a score or the start of the text"):
        obbtool.read("found")
    assert obbtool.read("found", fields={"score": "score"}).scores.tolist() == [24]
    assert obbtool.read("found", fields={"score": ""}).extras["text"].tolist() == ["24"]
    save("found/res_b.txt", line(QUAD, "exit"))
    assert obbtool.read("found").extras["text"].tolist() == ["24", "exit"]


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("gt_a.txt", [line(QUAD, "a"), line(QUAD[:7], "b")]),
        ("gt_a.txt", [line(QUAD, "a"), line(QUAD[:7])]),
        ("gt_a.txt", [line(QUAD, "a"), line(QUAD[:4], "b")]),
        ("res_a.txt", [line(QUAD), line(QUAD[:6])]),
        ("res_a.txt", [line(QUAD), line(QUAD).strip(), line(QUAD)]),
        ("a.txt", [line(HEXAGON), line(HEXAGON[:11])]),
        ("a.txt", [line(QUAD, 0.5), line(QUAD)]),
    ],
)
def test_a_line_with_a_missing_number_is_refused(name, lines, save):
    with pytest.raises(obbtool.ObbError, match="line 2"):
        obbtool.read(save(name, "".join(lines)))


def test_two_lines_that_were_joined_are_refused(save):
    with pytest.raises(obbtool.ObbError, match="line break"):
        obbtool.read(save("gt_a.txt", line(QUAD, "a").strip() + line(QUAD, "b")))


@pytest.mark.parametrize(
    ("tails", "expected"),
    [
        (["Latin,a,b", "None,###"], {"script": "Latin", "text": "a,b"}),
        (["Latin,a", "Greek,b", "c"], {"text": "Latin,a"}),
        (["Latin"], {"text": "Latin"}),
        (['1,"a"', '0,"b"'], {"text": "a", "difficult": True}),
        (["#######", "####b"], {"text": "###", "difficult": True}),
        ([r' "a \"b\" \\" '], {"text": 'a "b" \\'}),
    ],
)
def test_each_data_sets_layout_after_the_corners(tails, expected, read):
    assert read("gt_a.txt", *(line(QUAD, tail) for tail in tails))[0] == expected | {"quad": QUAD}


def test_icdar_2013_without_commas(read):
    assert read("gt_a.txt", '1 2 30 40 "a, b"') == [{"text": "a, b", "hbox": [1, 2, 30, 40]}]


def test_ctw1500_as_offsets_from_its_bounding_box(read):
    offsets = [n for x in range(7) for n in (10 * x, x)] + [
        n for x in range(7) for n in (60 - 10 * x, 20)
    ]
    corners = [offset + (500, 300)[n % 2] for n, offset in enumerate(offsets)]
    assert read("1001.txt", line([500, 300, 560, 320, *offsets])) == [{"poly": corners}]


def test_total_text_in_its_original_layout(save):
    text = "x: [[1 9 9\n 5 1]], y: [[ 2 2 8 9 8]], ornt: [u'c'], transcriptions: [u\"Jo's\"]\n"
    text += "x: [[1 9 9]], y: [[2 2 8]], ornt: [u'#'], transcriptions: [u'#']\n"
    table = obbtool.read(save("poly_gt_img4.txt", text))
    assert table[0].boxes.tolist() == [[1, 2, 9, 2, 9, 8, 5, 9, 1, 8]]
    assert (table.images[0], table.extras["text"][0]) == ("img4", "Jo's")
    assert table.difficult.tolist() == [False, True]


def test_paddleocr_with_results_and_an_empty_image(save):
    table = obbtool.read(
        save("det.txt", "a b.jpg\t[[[1, 2], [9, 2], [9, 8], [1, 8]]]\nc.jpg\t[]\n")
    )
    assert (table.images.table, table.boxes.tolist()) == (("a b", "c"), [[1, 2, 9, 2, 9, 8, 1, 8]])


def test_rows_of_another_data_set_are_not_silently_read_as_quads(save):
    with pytest.raises(obbtool.ObbError, match=r"no format fits.*columns"):
        obbtool.read(save("a.txt", "684,8,273,116,1,4,0,1\n"))
    table = obbtool.read("a.txt", columns="xmin,ymin,w,h,_,label,_,_")
    assert (table.labels[0], table.boxes.tolist()) == (4, [[684, 8, 957, 124]])


def test_what_is_written_suits_the_official_script(run):
    anticlockwise = [1e-7, 0, 0, 9, 2e16, 9, 9, 0]
    given = scenes.jsonl({"image": "a", "label": "text", "quad": anticlockwise})
    run("convert", "-", "--to", "icdar", "-o", "gt/", stdin=given)
    assert Path("gt/gt_a.txt").read_text() == "0.0000001,0,9,0,20000000000000000,9,0,9,text\n"


@pytest.mark.parametrize("box", [{"quad": QUAD}, {"poly": PENTAGON}, {"poly": HEXAGON}])
@pytest.mark.parametrize("more", [{}, {"score": 0.5}, {"script": "Hindi"}])
@pytest.mark.parametrize("text", ["12,34,56,78,9", '"a"', "Latin,a", " a", "0.5", "####a", "a\\"])
def test_what_is_written_reads_back(box, more, text, run):
    given = {"image": "a", "text": text} | more
    run("convert", "-", "--to", "icdar", "-o", "out/", stdin=scenes.jsonl(given | box))
    (back,) = scenes.records(done := run("convert", "out"))
    assert {key: back.get(key) for key in given} == given
    assert "Warning" not in done.stderr
    assert obbtool.iou(back[next(iter(box))], *box.values()) == 1


def test_an_angle_before_each_transcription_is_refused(save):
    with pytest.raises(obbtool.ObbError, match="begins with a number"):
        obbtool.read(save("gt_a.txt", "10,20,120,140,0.5,exit"))
    assert obbtool.read("gt_a.txt", columns="cx,cy,w,h,angle,_").boxes[0, 4] == 0.5


def test_a_polygon_that_lacks_a_number_is_refused(save):
    with pytest.raises(obbtool.ObbError, match=r"line 2: .*unclear where the coordinates end"):
        obbtool.read(save("gt_a.txt", line(HEXAGON, "a") + line(HEXAGON[1:], "###")))


def test_ground_truth_with_tabs_is_not_taken_for_dota_labels(run, save):
    save("gt_img_2.txt", "790\t302\t903\t304\t902\t335\t790\t335\tJOINT\n")
    message = run("convert", "gt_img_2.txt", status=1).stderr
    assert re.search("line 1: .*separated by commas.* --from", message)
    assert scenes.records(run("convert", "gt_img_2.txt", "--from", "dota"))[0]["label"] == "JOINT"
