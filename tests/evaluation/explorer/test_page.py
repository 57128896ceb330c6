"""The HTML report, in a real browser."""

import base64
import io
import json
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import obbtool
from obbtool.evaluation.details import Goals
from obbtool.evaluation.explorer import document

import scenes

table = obbtool.Detections.from_arrays
TRUTH = scenes.SAMPLES / "labelTxt"
GREEN = [0, 128, 0]
LINKED_COUNTS = """() => [...document.querySelectorAll("td > a[data-view]")]
    .filter((link) => /^[\\d,]+$/.test(link.textContent))
    .map((link) => {
        link.click();
        const listed = document.querySelector("#cases h2").textContent;
        return [link.dataset.view, link.textContent, listed];
    })"""
LIVE_COUNTS = """(selector) => [...document.querySelectorAll(selector)].map((link) => {
    link.click();
    return [link.textContent.match(/[\\d,]+$/)[0], document.querySelector("#cases h2").textContent];
})"""
COUNTS_BY_VERDICT = """() => {
    const select = document.querySelector("[name=show]");
    return Object.fromEntries([...select.options].map(({ value }) => {
        select.value = value;
        select.dispatchEvent(new Event("change"));
        return [value, +document.querySelector("#cases h2").textContent.replace(/\\D/g, "")];
    }));
}"""


@pytest.fixture
def sample():
    result = obbtool.evaluate(TRUTH, obbtool.merge(scenes.SAMPLES / "tiles"), details=True)
    result.save("r.html")
    return result


@pytest.fixture
def yard():
    """On a green image: a true positive, a poorly placed box, a miss and a difficult object."""
    Path("pictures").mkdir()
    for name in "yard", "empty":
        Image.new("RGB", (400, 200), tuple(GREEN)).save(f"pictures/{name}.png")
    boxes = [[20, 20, 80, 60], [160, 60, 240, 140], [300, 20, 380, 60], [20, 140, 60, 180]]
    truth = table(boxes, labels="ship", images="yard", difficult=[0, 0, 0, 1])
    found = table([boxes[0], [160, 60, 240, 90]], labels="ship", images="yard", scores=[0.4, 0.9])
    obbtool.write(truth, "t.jsonl")
    with open("t.jsonl", "a") as file:
        file.write('{"image": "empty"}\n')
    result = obbtool.evaluate("t.jsonl", found, images="pictures")
    result.save("r.html")
    return result


def crowded(rng, classes=4, objects=300, **options):
    truth, found = crowd(rng, classes, objects)
    return obbtool.evaluate(truth, found, by={n: n % 2 for n in range(5)}, **options)


def crowd(rng, classes=4, objects=300):
    """Every kind of mistake, ties and all."""
    boxes, labels = scenes.rboxes(rng, objects, 400), rng.integers(0, classes, objects)
    images = rng.integers(0, 5, objects)
    rows = rng.integers(0, objects, 2 * objects)
    found = table(
        boxes[rows] + rng.normal(0, [3, 3, 0, 0, 0.3], (len(rows), 5)),
        labels=np.where(
            rng.random(len(rows)) < 0.8, labels[rows], rng.integers(0, classes, len(rows))
        ),
        images=images[rows],
        scores=rng.random(len(rows)).round(2).astype(np.float32),
    )
    truth = table(boxes, labels=labels, images=images, difficult=rng.random(objects) < 0.1)
    return truth, found


def listed(page, tab="cases"):
    return int(re.sub(r"\D", "", page.inner_text(f"#{tab} h2")))


def type_score(page, score):
    page.fill("#controls [type=number]", "" if score == "any" else str(score))
    page.locator("#controls [type=number]").blur()


def legend(page):
    """The count of each verdict in the open scene."""
    return {
        label.locator("input").get_attribute("value"): int(label.inner_text().split()[-1])
        for label in page.locator("#legend label").all()
    }


def column(table, number):
    return table.locator(f"tbody tr > :nth-child({number})").all_text_contents()


def on_screen(page, x, y):
    """Where a point of the yard is, while the whole image is shown."""
    box = page.locator("#stage").bounding_box()
    zoom = min(box["width"] / 400, box["height"] / 200)
    return box["x"] + box["width"] / 2 + (x - 200) * zoom, box["y"] + box["height"] / 2 + (
        y - 100
    ) * zoom


def colour_at(page, x, y):
    return list(Image.open(io.BytesIO(page.screenshot())).convert("RGB").getpixel((x, y)))


def camera(page):
    page.wait_for_function("() => location.hash.includes('at=')")
    page.wait_for_timeout(700)
    return [float(n) for n in re.search(r"at=([^&]*)", page.url)[1].split("%2C")]


@pytest.mark.parametrize("width", [390, 1280])
def test_it_leads_with_the_metrics_and_fits_the_screen(width, sample, opened):
    page = opened(width=width)
    assert page.inner_text("h1").startswith("mAP50 0.9192")
    assert f"obbtool {obbtool.__version__}" in page.inner_text("#sources")
    assert f"Ground truth: {TRUTH.name}." in page.inner_text("#sources")
    assert page.locator(".loss").bounding_box()["y"] < 600
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_tables_and_curves_read_without_javascript(sample, opened):
    page = opened(java_script_enabled=False)
    assert "0.9192" in page.inner_text("h1")
    assert re.search(r"all \(4 images\)\s+238\s+291\s+228\s+59", page.inner_text("main"))
    assert page.locator(".matrix").is_visible()
    assert not page.locator("#explorer").is_visible()
    name = page.inner_text("#curves figcaption").split()[0]
    assert name == min(sample.classes, key=lambda label: sample.classes[label].ap)
    end = page.get_attribute("#curves polyline", "points").split()[-1]
    assert end == f"{200 * sample.classes[name].recall:.0f},200"


def test_it_follows_the_dark_theme(sample, opened):
    assert max(colour_at(opened(color_scheme="dark"), 2, 2)) < 40 < min(colour_at(opened(), 2, 2))


@pytest.mark.filterwarnings("ignore::obbtool.ObbWarning")
@pytest.mark.parametrize(
    "options", [{}, {"protocol": "coco", "max_dets": 9}, {"protocol": "icdar15"}]
)
def test_every_count_leads_to_that_many_boxes(options, rng, opened):
    crowded(rng, **options).save("r.html")
    links = opened(fragment="score=0.7").evaluate(LINKED_COUNTS)  # A link sets its own score.
    assert len(links) > 70
    assert [link for link in links if link[1] != link[2].split()[0]] == []


@pytest.mark.filterwarnings("ignore::obbtool.ObbWarning")
@pytest.mark.parametrize(
    "options",
    [{}, {"protocol": "coco", "max_dets": 9}, {"protocol": "icdar15"}, {"protocol": "ultralytics"}],
)
def test_at_any_score_every_count_equals_its_list_and_a_new_evaluation(options, rng, opened):
    truth, found = crowd(rng)
    (result := obbtool.evaluate(truth, found, **options)).save("r.html")
    verdicts = result.verdicts.extras
    never_found = set(verdicts["truth"][verdicts["verdict"] == "missed"])
    page = opened()
    for score in 0.2, 0.55, 0.9:
        page.click("text=Reset")
        type_score(page, score)
        is_kept = found.scores > np.float32(score)
        cut = obbtool.evaluate(truth, found[is_kept], **options)
        extras, kept = cut.verdicts.extras, int(is_kept.sum())
        expected = Counter(extras["verdict"][:kept])
        names = {"capped": "cut-off", **dict.fromkeys(set(expected) - {"capped"}, "near-miss")}
        for row, cause in zip(extras["truth"][kept:], extras["cause"][kept:], strict=True):
            expected[names.get(cause, "missed") if row in never_found else "low-score"] += 1
        counts = page.evaluate(COUNTS_BY_VERDICT)
        assert {key: counts[key] for key in expected} == expected
        assert counts["not-found"] == cut.truths - cut.tp

        cells = replace(result._analysis[0], kept=kept).to_dict(Goals())["confusion"]
        matrix = page.evaluate(LIVE_COUNTS, ".matrix a")
        classes = [*page.locator(".matrix tbody th").all_text_contents()[:-1], None]
        cells.sort(key=lambda c: (classes.index(c["truth"]), classes.index(c["detected"])))
        assert [int(count) for count, _ in matrix] == [cell["count"] for cell in cells]
        assert f"for scores above {score}" in page.inner_text(".confusion h2")
        others = page.evaluate(LIVE_COUNTS, "#confusions td a, #controls .counts a")
        assert [pair for pair in matrix + others if pair[0] != pair[1].split()[0]] == []


@pytest.mark.filterwarnings("ignore::obbtool.ObbWarning")
def test_under_kitti_the_counts_leave_out_a_class_that_is_not_scored(opened, save):
    lines = [
        f"{name} 0 0 0 {100 * x} 0 {100 * x + 80} 80 1.5 1.6 4 {10 * x} 1 20 0"
        for x, name in enumerate(["Car", "Car", "Tram"])
    ]
    save("truth/000000.txt", "\n".join(lines))
    save("found/000000.txt", "\n".join(f"{line} 0.9" for line in lines[1:]))
    obbtool.evaluate("truth", "found", protocol="kitti").save("r.html")
    links = opened().evaluate(LINKED_COUNTS)
    assert len(links) > 10
    assert [link for link in links if link[1] != link[2].split()[0]] == []


def test_the_confusions_are_the_same_without_javascript(rng, opened):
    crowded(rng, classes=9).save("r.html")
    with_script, without = (
        opened(java_script_enabled=is_on).locator("#confusions :is(h2, tbody tr > *)")
        for is_on in (True, False)
    )
    assert with_script.all_text_contents() == without.all_text_contents()


def test_the_list_of_a_confusion_cell_follows_the_score(rng, opened):
    crowded(rng, classes=2).save("r.html")
    page = opened()
    for place in "tr:first-child td:nth-child(3)", "tr:first-child td:last-child":
        page.click(f".matrix tbody {place} a")
        seen = set()
        for score in "any", 0.3, 0.7:
            type_score(page, score)
            counts = page.locator("#controls .counts b").all_inner_texts()
            assert listed(page) == int(page.inner_text(f".matrix tbody {place}"))
            assert listed(page) == sum(map(int, counts))
            seen.add(listed(page))
        assert len(seen) > 1


def test_nearly_found_cites_only_a_detection_that_is_kept(yard, opened):
    page = opened(fragment="scene=yard&box=1&score=0.5")
    assert "nearly found" in page.inner_text("#inspector")
    page.locator("#scene [type=range]").fill("950")
    assert page.inner_text("#inspector") == "ship: missed (no detection that is kept is near it)."


def test_the_score_under_the_pointer_gives_its_figures_when_typed_in(rng, opened):
    crowded(rng).save("r.html")
    page = opened()
    figure = page.locator("figure").first
    figure.locator("a").click()
    for x in 50, 70, 100, 300:
        figure.locator("svg").hover(position={"x": x, "y": 110})
        text = figure.locator("output").inner_text()
        score, *ratios = re.match(
            r"For (?:scores above (.*)|all detections): precision (.*), recall (.*)", text
        ).groups()
        type_score(page, score or "any")
        assert page.locator("#controls .counts b").all_inner_texts()[3:5] == ratios


def test_a_scene_obeys_the_filters_and_n_follows_the_list_across_images(rng, opened):
    result = crowded(rng)
    result.save("r.html")
    wrong = result.verdicts[result.verdicts.extras["verdict"] == "wrong-class"]
    wrong = wrong[(np.asarray(wrong.labels).astype(str) == "1") & (wrong.scores > np.float32(0.3))]
    wrong = wrong[np.argsort(-wrong.scores, kind="stable")]
    images = list(map(str, wrong.images))
    assert len(set(images)) > 1
    page = opened(fragment="show=wrong-class&class=1&score=0.3")
    assert listed(page, "images") == len(set(images))
    true_class = wrong.extras["truth_label"][0]
    assert f"wrong class, is {true_class}" in page.inner_text("#cases .cards button")
    page.click("#cases .cards button")
    for place, image in enumerate(images, 1):
        assert page.inner_text("#scene-name") == image
        assert page.inner_text("#place") == f"{place} of {len(images)}"
        assert legend(page) == {"wrong-class": images.count(image)}
        page.keyboard.press("n")
    page.keyboard.press("a")
    assert legend(page)["hit"] == int(page.inner_text("#scene .counts b"))


def test_the_kinds_of_false_positive_differ_in_more_than_colour(rng, opened):
    crowded(rng).save("r.html")
    page = opened(fragment="show=false-positive&scene=0")
    marks = page.locator("#legend text").all_text_contents()
    dashes = [box.get_attribute("stroke-dasharray") for box in page.locator("#legend rect").all()]
    assert len(set(marks)) == len(set(dashes)) == len(legend(page)) >= 4


def test_boxes_can_show_their_class_and_score(yard, opened):
    page = opened(fragment="scene=yard")
    x, y = on_screen(page, 300, 20)
    page.wait_for_timeout(200)
    assert colour_at(page, x + 2, y - 13) == pytest.approx(GREEN, abs=4)
    page.check("#scene [name=labels]")
    assert colour_at(page, x + 2, y - 13) == [255, 92, 200]


def test_the_gallery_scrolls_to_the_last_of_many_boxes_with_few_elements(opened):
    count = 200_000
    corners = np.stack([np.arange(count) % 500, np.arange(count) // 500], -1) * 10.0
    truth = table(np.hstack([corners, corners + 8]), labels=["a"] * (count - 1) + ["z"])
    obbtool.evaluate(truth, table([[0, 0, 8, 8]], scores=[1], labels="a")).save("r.html")
    page = opened(width=390, fragment="show=missed")
    page.locator("#cases .scroller").evaluate("(list) => list.scrollTop = list.scrollHeight")
    last = page.locator("#cases .cards button", has_text="z").bounding_box()
    assert 0 < last["y"] < last["y"] + last["height"] < 800
    assert page.locator("#cases canvas").count() < 40


def test_an_image_without_a_file_says_so(yard, opened):
    Path("pictures/empty.png").unlink()
    obbtool.evaluate("t.jsonl", "t.jsonl", images="pictures", protocol="icdar15").save("r.html")
    page = opened(fragment="image=empty&list=images")
    assert page.inner_text("#images .notice") == "no image file"
    page.click("#images .cards button")
    assert page.inner_text("#stage .notice") == "no image file"
    page.keyboard.press("]")
    assert page.inner_text("#stage .notice") == ""


def test_long_tables_fold_and_sort_and_the_contents_lead_to_each_part(rng, opened):
    result = crowded(rng, classes=45, objects=900)
    result.save("r.html")
    page = opened()
    classes = page.locator("main table").first
    first_order = column(classes, 1)
    assert classes.locator("tbody tr:visible").count() == 10
    aps = sorted(f"{entry.ap:.4f}" for entry in result.classes.values())
    for expected in aps, aps[::-1]:
        classes.locator("thead button").last.click()
        assert column(classes, 8) == expected
    classes.locator("thead button").last.click()
    assert column(classes, 1) == first_order
    page.click("text=Show all 45 rows")
    assert classes.locator("tbody tr:visible").count() == 45
    page.click("#contents >> text=Confusions")
    assert 0 < page.locator("#confusions h2").first.bounding_box()["y"] < 100
    assert "(" not in page.inner_text("#confusions tbody")


def test_a_chart_shows_each_recall_and_leads_to_its_misses(sample, opened):
    page, sizes = opened(), sample.details["by_size"]
    bars = page.locator("[aria-label^='recall by size'] a rect").all()
    for bar, entry in zip(bars, sizes.values(), strict=True):
        assert float(bar.get_attribute("height")) == pytest.approx(100 * entry["recall"], abs=0.06)
        bar.click()
        assert listed(page) == round(entry["truths"] * (1 - entry["recall"]))


@pytest.mark.filterwarnings("ignore::obbtool.ObbWarning")
def test_nothing_is_cut_off_at_1280_pixels(rng, opened):
    crowded(rng, classes=45, objects=900, protocol="coco").save("r.html")
    page = opened(fragment="show=any&orientation=150&class=7")
    overflow = "(all) => all.filter((e) => e.scrollWidth > e.clientWidth).map((e) => e.outerHTML)"
    assert page.eval_on_selector_all(".scroll, select, #explorer", overflow) == []
    page = opened(fragment="scene=0&all=1", width=390)
    assert page.eval_on_selector_all("#scene, #scene > *", overflow) == []


def test_on_a_phone_a_link_opens_at_its_list(sample, opened):
    page = opened(width=390, fragment="show=hit")
    assert 0 < page.locator("#cases canvas").first.bounding_box()["y"] < 500
    page = opened(width=390)
    assert page.evaluate("scrollY") == 0
    page.click("header td a")
    assert 0 < page.locator("#cases canvas").first.bounding_box()["y"] < 500


@pytest.mark.parametrize("count", [1, 9])
def test_warnings_are_shown_and_many_are_folded(count, sample, opened, save):
    page = sample._page(None)
    page = page._replace(values={**page.values, "warnings": ["<b>Take care.</b>"] * count})
    warnings = opened(save("r.html", page.as_text())).locator("#warnings li")
    assert warnings.all_text_contents() == ["<b>Take care.</b>"] * count
    assert warnings.first.is_visible() == (count == 1)


def test_a_report_holds_no_folder_above_its_images(opened):
    (folder := Path("private").resolve()).mkdir()
    names = [str(folder / f"{name}.jpg") for name in "ab"]
    for name in names:
        Image.new("RGB", (50, 50)).save(name, comment=name)
    truth = table([[0, 0, 9, 9]] * 2, images=names)
    found = table([[0, 0, 9, 9]], images=names[:1], scores=[1])
    obbtool.evaluate(truth, found, images=folder, by="image").save("report/")
    files = list(Path("report").iterdir())
    assert len(files) == 3
    assert [file for file in files if b"private" in file.read_bytes()] == []
    links = opened("report/index.html").evaluate(LINKED_COUNTS)
    assert [link for link in links if link[1] != link[2].split()[0]] == []


def test_the_slider_gives_the_counts_of_an_evaluation_at_that_score(sample, opened):
    page, found = opened(), obbtool.merge(scenes.SAMPLES / "tiles")
    assert f"F1 {sample.details['best_f1']['f1']:.4f}" in page.text_content("#controls .counts")
    page.locator("#controls [type=range]").fill("800")
    cut = obbtool.evaluate(TRUTH, found[found.scores > 0.8])
    assert page.locator("#controls .counts b").all_inner_texts() == [
        *map(str, (cut.tp, cut.fp, cut.truths - cut.tp)),
        *(f"{value:.4f}" for value in (cut.precision, cut.recall, cut.f1)),
    ]
    assert listed(page) == cut.fp + cut.truths - cut.tp


def test_the_view_survives_a_reload_and_back_undoes_a_filter(sample, opened):
    page = opened()
    before = listed(page)
    page.select_option("[name=class]", label="ship")
    page.select_option("[name=show]", "hit")
    assert listed(page) == 70
    assert listed(opened(fragment=page.url.partition("#")[2])) == 70
    page.go_back()
    page.go_back()
    page.wait_for_function("() => document.querySelector('[name=class]').value === '-1'")
    assert listed(page) == before


@pytest.mark.parametrize(
    "fragment", ["class=nothing&page=-4", "scene=marina&at=a,b&box=x", "score=%&show=1"]
)
def test_a_damaged_fragment_breaks_nothing(fragment, sample, opened):
    assert opened(fragment=fragment).locator("#cases h2").text_content().endswith("boxes")


def test_curves_come_weakest_first_and_tell_the_score_under_the_pointer(sample, opened):
    page = opened()
    names = page.locator("figcaption a").all_inner_texts()
    assert names == sorted(sample.classes, key=lambda name: sample.classes[name].ap)
    figure = page.locator("figure").first
    assert figure.bounding_box()["width"] > 270
    figure.locator("circle.best").hover(force=True)
    best, curve = sample.details["best_f1"]["classes"][names[0]], sample.curves[names[0]]
    score = curve.scores[curve.scores > best["score_threshold"]][-1]
    shown = re.match(
        r"For scores above (.*): precision (.*),", figure.locator("output").inner_text()
    )
    assert curve.scores[curve.scores > float(shown[1])][-1] == score
    assert shown[2] == f"{best['precision']:.4f}"


def test_without_scores_a_class_is_one_point(opened):
    obbtool.evaluate(TRUTH, TRUTH, protocol="icdar15").save("r.html")
    page = opened()
    assert (page.locator("polyline").count(), page.locator("circle.best").count()) == (0, 6)
    assert page.locator("[type=range]").count() == 0
    assert "F1 lost" in page.inner_text("header")


def test_past_twenty_classes_the_weakest_are_drawn_and_every_column_stays(rng, opened):
    result = crowded(rng, classes=45, objects=900)
    result.save("r.html")
    page, weakest = opened(width=390), min(result.classes, key=lambda name: result.classes[name].ap)
    assert page.locator("figcaption a").first.inner_text() == weakest
    assert weakest in page.locator(".matrix tbody th").all_inner_texts()
    while page.locator("#curves > button").is_visible():
        page.click("#curves > button")
    assert page.locator("figure").count() == 45

    first_and_last = """(table) => [0, -1]
        .map((k) => [...table.rows[1].cells].at(k).getBoundingClientRect())
        .map((box) => [box.left, box.right])"""
    for table in page.locator("table").all():
        table.evaluate("(table) => table.parentElement.scrollLeft = 1e6")
        name, last = table.evaluate(first_and_last)
        assert 0 <= name[0] < name[1] <= last[0] + 1 < last[1] <= 390
    page.set_viewport_size({"width": 700, "height": 1000})  # A4 within its margins.
    page.emulate_media(media="print")
    assert max(table.evaluate(first_and_last)[1][1] for table in page.locator("table").all()) <= 701


def test_a_crop_shows_the_image_and_opens_its_scene(yard, opened):
    page = opened(fragment="show=poor-location")
    crop = page.locator("#cases canvas").bounding_box()
    page.wait_for_timeout(200)
    assert colour_at(
        page, crop["x"] + crop["width"] / 2, crop["y"] + crop["height"] * 0.65
    ) == pytest.approx(GREEN, abs=4)
    page.click("#cases .cards button")
    assert (
        page.inner_text("#inspector")
        == "ship, score 0.9: poor location. IoU 0.3750 with the object ship."
    )
    assert page.locator("#scene").bounding_box() == {"x": 0, "y": 0, "width": 1280, "height": 800}
    page.keyboard.press("Escape")
    assert not page.locator("#scene").is_visible()


def test_any_image_opens_even_without_boxes(yard, opened):
    page = opened()
    page.select_option("[name=image]", label="empty")
    page.click("#images .cards button")
    assert page.inner_text("#scene-name") == "empty"
    page.keyboard.press("]")
    assert page.inner_text("#scene-name") == "yard"


def test_boxes_lie_on_their_image_and_each_verdict_can_be_hidden(yard, opened):
    page = opened(fragment="scene=yard&all=1")
    for place, verdict in (
        ((340, 40), "missed"),
        ((40, 160), "ignored object"),
        ((50, 40), "true positive"),
    ):
        page.mouse.move(*on_screen(page, *place))
        assert f": {verdict}" in page.inner_text("#inspector")
    assert colour_at(page, *on_screen(page, 340, 40))[0] > 40
    page.uncheck("#legend [value=missed]")
    page.uncheck("#legend [value=ignored-object]")
    assert colour_at(page, *on_screen(page, 340, 40)) == pytest.approx(GREEN, abs=4)
    page.mouse.move(*on_screen(page, 40, 160))
    assert page.inner_text("#inspector").startswith("Point at a box")

    page.locator("#scene [type=range]").fill("500")
    assert colour_at(page, *on_screen(page, 50, 40))[0] > 40
    assert "scored too low 1" in page.inner_text("#legend")
    page.keyboard.press("]")
    assert page.inner_text("#scene-name") == "empty"


def test_mouse_and_keys_pan_and_zoom(yard, opened):
    page = opened(fragment="scene=yard")
    page.mouse.click(*on_screen(page, 100, 190))
    x, y, zoom = camera(page)
    page.mouse.move(*(miss := on_screen(page, 340, 40)))
    page.mouse.wheel(0, -400)
    assert camera(page)[2] == pytest.approx(zoom * np.e, 1e-3)
    page.mouse.down()
    page.mouse.move(miss[0] - 300, miss[1] + 100, steps=3)
    page.mouse.up()
    page.mouse.move(miss[0] - 301, miss[1] + 100)
    assert ": missed" in page.inner_text("#inspector")
    for key in "0", "+", "ArrowRight":
        page.keyboard.press(key)
    assert camera(page) == pytest.approx([x + 80 / (1.5 * zoom), y, 1.5 * zoom], 2e-3)
    page.keyboard.press("n")
    assert "poor location" in page.inner_text("#inspector")
    page.keyboard.press("n")
    assert "ship: nearly found" in page.inner_text("#inspector")


def test_two_fingers_zoom(yard, opened):
    page = opened(fragment="scene=yard", width=390, has_touch=True)
    page.touchscreen.tap(*on_screen(page, 340, 40))
    assert ": missed" in page.inner_text("#inspector")
    zoom, device = camera(page)[2], page.context.new_cdp_session(page)
    for kind, reach in ("touchStart", 30), ("touchMove", 60), ("touchMove", 90), ("touchEnd", 0):
        points = [{"x": 195 + side * reach, "y": 450} for side in (-1, 1) if reach]
        device.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    assert camera(page)[2] == pytest.approx(3 * zoom, 1e-2)


def test_ten_thousand_boxes_are_all_drawn(opened):
    corners = np.stack(np.meshgrid(np.arange(100.0), np.arange(100.0)), -1).reshape(-1, 2) * 10
    truth = table(np.hstack([corners, corners + 8]), images="a")
    obbtool.evaluate(truth, table([[0, 0, 8, 8]], scores=[1], images="a")).save("r.html")
    page = opened(fragment="scene=a")
    assert "missed 9,999" in page.inner_text("#legend")
    stage = np.asarray(
        Image.open(io.BytesIO(page.locator("#stage").screenshot())).convert("RGB"), int
    )
    is_pink = stage[..., 0] - stage[..., 1] > 15
    half = len(is_pink) // 2
    assert is_pink[half:].sum() == pytest.approx(is_pink[:half].sum(), 0.05)
    assert is_pink.sum() > 100_000


def test_names_stay_text(opened, run, save):
    name = "\"'></script><img src=x onerror=alert(1)><!--{{ 7 * 7 }}&amp;" + "x" * 200
    box = {"image": name, "label": name, "hbox": [0, 0, 9, 9], name: name}
    truth = save("t.jsonl", scenes.jsonl(box, box | {"hbox": [20, 0, 29, 9]}))
    run("eval", truth, "-", "--by", name, "-o", "r.html", stdin=scenes.jsonl(box | {"score": 1}))
    page = opened(width=390)
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.locator("main th a").first.click()
    page.click("#cases .cards button")
    assert page.inner_text("#scene-name") == name
    assert page.inner_text("#inspector").startswith(f"{name}: missed")


def test_the_policy_forbids_a_request(yard, opened):
    page = opened()
    assert page.evaluate("fetch('data:,x').then(() => 'fetched', () => 'refused')") == "refused"
    page.wait_for_timeout(100)
    assert "Content Security Policy" in page.remarks[0]
    page.remarks.clear()


def test_images_over_the_size_limit_are_named_and_a_folder_has_them_all(yard, opened, monkeypatch):
    monkeypatch.setattr(document, "MAX_EMBEDDED_BYTES", 3500)
    yard.save("r.html")
    assert "leaves out 1 image" in opened().inner_text("#image-remark")
    assert opened(fragment="scene=empty").inner_text("#stage .notice") == "image not included"
    yard.save("report/")
    yard.save("report/")
    assert len(list(Path("report").glob("*.jpeg"))) == 2
    page = opened("report/index.html", "scene=empty")
    page.wait_for_timeout(300)
    assert colour_at(page, *on_screen(page, 200, 100)) == pytest.approx(GREEN, abs=4)


def test_a_folder_does_not_replace_another_page(yard, save):
    save("site/index.html", "mine")
    with pytest.raises(obbtool.ObbError, match="will not be overwritten"):
        yard.save("site")
    assert Path("site/index.html").read_text() == "mine"


def test_a_notebook_shows_the_page_in_a_separate_frame(yard, opened, save):
    frame = opened(save("notebook.html", yard.show()._repr_html_())).frame_locator("iframe")
    frame.locator("header td a").first.click()
    frame.locator("#cases .cards button").click()
    assert frame.locator("#scene-name").inner_text() == "yard"


def test_in_ipython_show_displays(yard):
    shell = pytest.importorskip("IPython.core.interactiveshell").InteractiveShell
    capture = pytest.importorskip("IPython.utils.capture")
    shell.instance()
    try:
        with capture.capture_output() as shown:
            assert yard.show() is None
    finally:
        shell.clear_instance()
    assert shown.outputs[0].data["text/html"].startswith("<iframe")


def test_a_comparison_shows_what_one_run_found_and_another_lost(opened):
    boxes = np.array([[20.0 * k, 0, 20 * k + 9, 9] for k in range(8)])
    runs = [
        table(boxes[rows], scores=np.ones(len(rows)))
        for rows in ([0, 1, 2], [2, 3], [0, 1, 2, 3, 4, 4])
    ]
    obbtool.compare(table(boxes), *runs, names=["old", "new", "big"], resamples=10).save("r.html")
    page = opened(width=390)
    assert listed(page) == 3
    links = page.evaluate(LINKED_COUNTS)
    assert [link[1] for link in links] == list("0" + "12140" + "20331")
    assert all(link[1] == link[2].split()[0] for link in links)
    page.select_option("#controls [name=first]", "big")
    page.select_option("#controls [name=second]", "new")
    page.select_option("[name=show]", "lost")
    assert listed(page) == 3
    page.locator("#cases .cards button").last.click()
    assert "lost by B. A's true positive (big)" in page.inner_text("#inspector")


@pytest.mark.parametrize("lowest", [0, 0.4, 0.8])
def test_every_count_of_a_comparison_equals_its_list_and_its_scenes(lowest, rng, opened):
    truth, found = crowd(rng)
    runs = [run[run.scores > lowest] for run in (found[::2], found[1::2], found)]
    obbtool.compare(truth, *runs, names=list("abc"), resamples=10).save("r.html")
    page = opened()
    links = page.evaluate(LINKED_COUNTS)
    assert len(links) >= 11
    assert [link for link in links if link[1] != link[2].split()[0]] == []
    page.click("text=Reset")
    page.click("#images h2 button")
    page.wait_for_selector("#images .cards button")
    captions = page.locator("#images .cards span + span").all_inner_texts()
    counts = [int(caption.split()[0]) for caption in captions]
    assert sum(counts) == listed(page)
    page.click("#images .cards button")
    assert sum(legend(page).values()) == counts[0]


def test_a_16_bit_image_is_stretched_and_missing_or_broken_ones_are_named(run, save):
    Path("pictures").mkdir()
    Image.fromarray(np.tile(np.arange(500, 4000, 10, np.uint16), (50, 1))).save("pictures/p.png")
    save("pictures/r.png", Path("pictures/p.png").read_bytes()[:60])
    truth = save("t.jsonl", scenes.jsonl(*({"image": n, "hbox": [20, 5, 30, 15]} for n in "pqr")))
    found = scenes.jsonl({"image": "p", "hbox": [0, 0, 9, 9], "score": 1})
    result = run("eval", truth, "-", "--images", "pictures", "-o", "r.html", stdin=found)
    assert "no image file for 'q'" in result.stderr
    assert "r.png: this image cannot be read" in result.stderr
    data = json.loads(re.search(r'id="data">(.*?)</script>', Path("r.html").read_text())[1])
    embedded = base64.b64decode(data["images"][0]["url"].partition(",")[2])
    assert 120 < np.mean(Image.open(io.BytesIO(embedded))) < 135


def test_a_page_the_size_of_dota_val_stays_under_ten_megabytes(rng):
    def side(count, **more):
        boxes = scenes.quads(scenes.rboxes(rng, count, 4000))
        return table(
            boxes, labels=rng.integers(0, 15, count), images=rng.integers(0, 458, count), **more
        )

    obbtool.evaluate(side(29_000), side(250_000, scores=rng.random(250_000))).save("r.html")
    assert Path("r.html").stat().st_size < 10**7
