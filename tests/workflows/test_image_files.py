"""`split`, `draw`, the report and maps agree on what an image file shows."""

import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio
import yaml
from PIL import Image, ImageOps, ImageSequence

import obbtool

import scenes

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
table = obbtool.Detections.from_arrays
UTM = "EPSG:32632"
TO_MAP = 2, 0, 500_000, 0, -2, 5_000_000
HAS_DATA = np.broadcast_to(np.arange(100) < 70, (60, 100))


@pytest.fixture
def bands(rng):
    """Five bands of a scene of 100 x 60 pixels."""
    Path("in").mkdir()
    return rng.integers(1, 255, (5, 60, 100), np.uint8)


@pytest.fixture(params=["rasterio", "pillow"])
def use_reader(request, monkeypatch):
    """A function that hides rasterio in the second run of a test."""
    return lambda: request.param == "pillow" and monkeypatch.setitem(sys.modules, "rasterio", None)


def as_image(bands):
    return Image.fromarray(bands[0] if len(bands) == 1 else np.moveaxis(bands, 0, -1))


def save_oriented(path, image, orientation, **options):
    """Save an image with an orientation, and return it as Pillow shows it."""
    (exif := Image.Exif())[274] = orientation
    image.save(path, exif=exif, **options)
    image.info["exif"] = exif.tobytes()
    return np.asarray(ImageOps.exif_transpose(image.copy()))


def save_pages(pages):
    first, *others = map(as_image, pages)
    first.save("in/a.tif", save_all=True, append_images=others)


def add_mask(is_internal=True):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=is_internal), rasterio.open("in/a.tif", "r+") as file:
        file.write_mask(HAS_DATA)
        file.build_overviews([2])


def cut(size=32, **options):
    """Yield the path of each tile, and the rows and columns of the scene that it should hold."""
    obbtool.split(None, "tiles", images="in", size=size, gap=8, **options)
    for path in Path("tiles/images").iterdir():
        x, y = map(int, path.stem.split("__", 2)[2].split("___"))
        yield path, np.s_[y : y + size, x : x + size]


def seen(path, mode=None):
    """[pages, height, width, ...]: what Pillow sees, as Ultralytics does when it checks a file."""
    with Image.open(path) as image:
        return np.array([np.array(page.convert(mode)) for page in ImageSequence.Iterator(image)])


def drawn(folder="drawn"):
    """The scene as `draw` shows it."""
    obbtool.draw(table([[-99, -99, -90, -90]], images="a"), folder, images="in", captions=False)
    return seen(f"{folder}/a.png", "RGB")[0]


def cropped(boxes):
    obbtool.draw(boxes, "crops", images="in", crops=True)
    return seen(next(Path("crops").rglob("*.png")))[0]


ignore_outside = pytest.mark.filterwarnings("ignore:many boxes lie outside")


@ignore_outside
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_is_drawn_in_its_orientation(orientation, count, bands, use_reader):
    shown = save_oriented("in/a.tif", as_image(bands[:count]), orientation)
    use_reader()
    assert (drawn() == np.atleast_3d(shown)).all()
    assert (cropped(table([[5, 10, 35, 30]], images="a")) == shown[10:30, 5:35]).all()


@pytest.mark.parametrize("suffix", ["tif", "png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_tiles_are_cut_in_the_scenes_orientation(orientation, suffix, bands):
    shown = save_oriented(f"in/a.{suffix}", as_image(bands[:3]), orientation)
    for path, part in cut():
        assert (seen(path)[0] == shown[part]).all()


@pytest.mark.parametrize("suffix", ["tif", "jpg"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_object_keeps_its_place_on_the_map_in_any_orientation(orientation, suffix, bands, save):
    stored = np.zeros((1, 60, 100), np.uint8)
    stored[:, 8:16, 16:32] = 255
    on_map = [500_032, 5_000_000 - 32, 500_064, 5_000_000 - 16]
    shown = save_oriented(f"in/a.{suffix}", as_image(stored), orientation)
    if suffix == "jpg":
        save("in/a.jgw", "2\n0\n0\n-2\n500001\n4999999\n")
        save("in/a.prj", rasterio.CRS.from_string(UTM).to_wkt())
    else:
        with rasterio.open("in/a.tif", "r+") as file:
            file.transform, file.crs = rasterio.Affine(*TO_MAP), UTM

    def bright_box(values):
        y, x = np.nonzero(values > 127)
        return [x.min(), y.min(), x.max() + 1, y.max() + 1]

    def place(box, path):
        obbtool.write(table([box], images=path.stem), "box.jsonl")
        return obbtool.read("box.jsonl", images=path.parent, to_crs=UTM).geometry.bounds()[0]

    assert place(bright_box(shown), Path(f"in/a.{suffix}")) == pytest.approx(on_map, abs=1e-6)
    save("map.jsonl", scenes.jsonl({"image": "a", "hbox": on_map, "crs": UTM}))
    assert cropped("map.jsonl").min() > 200
    whole = [path for path, part in cut(48) if (shown[part] > 127).sum() == 8 * 16]
    assert whole
    for path in whole:
        assert place(bright_box(seen(path)[0]), path) == pytest.approx(on_map, abs=1e-6)


@pytest.mark.parametrize("orientation", [1, 2, 6, 7])
def test_a_control_point_stays_on_its_pixel(orientation, bands):
    bands[0, 20, 30] = 255
    save_oriented("in/a.tif", as_image(bands[:1]), orientation)
    with rasterio.open("in/a.tif", "r+") as file:
        file.gcps = [rasterio.control.GroundControlPoint(20.5, 30.5, 7, 8)], UTM
    path = next(path for path, _ in cut() if seen(path).max() == 255)
    with rasterio.open(path) as tile:
        (point,), _ = tile.gcps
        assert (tile.read(1)[int(point.row), int(point.col)], point.x, point.y) == (255, 7, 8)


@ignore_outside
def test_an_orientation_only_in_xmp_turns_neither_the_size_nor_the_pixels(bands):
    as_image(bands[:3]).save("in/a.webp", lossless=True, xmp=b'<x tiff:Orientation="6"/>')
    assert (drawn() == np.moveaxis(bands[:3], 0, -1)).all()


@ignore_outside
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_min_is_white_is_drawn_with_low_values_bright(dtype, bands, use_reader):
    scenes.geotiff("in/a.tif", bands[:1].astype(dtype), photometric="MINISWHITE")
    use_reader()
    assert np.abs(drawn()[..., 0].astype(int) - (255 - bands[0])).max() < 9


@pytest.mark.parametrize("photometric", ["MINISWHITE", "MINISBLACK"])
@pytest.mark.parametrize("bits", [1, 4, 8])
def test_grey_tiles_look_like_their_scene_and_are_padded_with_black(bits, photometric, bands):
    scenes.geotiff("in/a.tif", bands[:1] >> (8 - bits), photometric=photometric, nbits=bits)
    ((path, _),) = cut(128, pad=True)
    assert (seen(path, "L")[0] == np.pad(seen("in/a.tif", "L")[0], [(0, 68), (0, 28)])).all()


def test_min_is_white_is_inverted_for_jpeg(bands):
    scenes.geotiff("in/a.tif", np.full((1, 60, 100), 40, np.uint8), photometric="MINISWHITE")
    assert all((seen(path) == 215).all() for path, _ in cut(jpeg=95))


@pytest.mark.parametrize("photometric", ["RGB", "MINISBLACK"])
@pytest.mark.parametrize("count", [3, 4])
@pytest.mark.parametrize("factor", [np.uint8(1), np.uint16(257)])
def test_pillow_opens_tiles_of_three_or_four_bands_as_colour(factor, count, photometric, bands):
    scenes.geotiff("in/a.tif", bands[:count] * factor, photometric=photometric)
    for path, part in cut(64):
        assert (seen(path, "RGB")[0] == np.moveaxis(bands[:3], 0, -1)[part]).all()
        with rasterio.open(path) as tile:
            assert (tile.read() == bands[:count, *part] * factor).all()


@pytest.mark.parametrize("alpha", ["YES", "PREMULTIPLIED"])
def test_tiles_keep_the_kind_of_alpha(alpha, bands):
    scenes.geotiff("in/a.tif", bands[:4], photometric="RGB", alpha=alpha)
    for path, part in cut(64):
        assert (seen(path) == seen("in/a.tif")[:, *part]).all()


@pytest.mark.parametrize(("count", "channels"), [(1, 5), (3, None)])
def test_tiles_keep_every_page_and_grey_pages_are_channels(count, channels, bands):
    save_pages([np.roll(bands, page, 0)[:count] for page in range(5)])
    for path, part in cut():
        assert (seen(path) == seen("in/a.tif")[:, *part]).all()
    obbtool.split(table([[1, 1, 9, 9]], labels="s", images="a"), "set", images="in", to="yolo")
    assert yaml.safe_load(Path("set/data.yaml").read_bytes()).get("channels") == channels
    with pytest.raises(obbtool.ObbError, match="one page"):
        obbtool.split(None, "jpegs", images="in", jpeg=90)


@ignore_outside
def test_pages_of_different_sizes_are_drawn_but_not_cut(bands):
    save_pages([bands[:1], bands[:1, :30]])
    assert (drawn()[..., 0] == bands[0]).all()
    with pytest.raises(obbtool.ObbError, match=r"a\.tif: the pages .* differ in size"):
        list(cut())


def test_a_file_that_ends_before_its_last_page_is_not_cut(bands):
    save_pages([bands[:1], bands[1:2]])
    Path("in/a.tif").write_bytes(Path("in/a.tif").read_bytes()[: 6000 + 125])
    with pytest.raises(obbtool.ObbError, match=r"a\.tif: the pages .* damaged"):
        list(cut())


@pytest.mark.parametrize("is_internal", [True, False])
@pytest.mark.parametrize("orientation", [1, 3])
def test_tiles_keep_the_mask_and_overviews_are_not_pages(orientation, is_internal, bands):
    save_oriented("in/a.tif", as_image(bands[:3]), orientation)
    add_mask(is_internal)
    shown = np.pad(HAS_DATA[:, :: 1 if orientation == 1 else -1], [(0, 4), (0, 0)])
    for path, part in cut(64, pad=True):
        with rasterio.open(path) as tile:
            assert not tile.subdatasets
            assert ((tile.dataset_mask() > 0) == shown[part]).all()


def test_for_yolo_more_than_four_bands_become_pages(bands):
    scenes.geotiff("in/a.tif", bands, TO_MAP)
    add_mask()
    labels, options = table([[66, 10, 76, 20]], images="a"), {"size": 32, "gap": 0, "to": "yolo"}
    obbtool.split(labels, "out", images="in", **options)
    assert "channels: 5" in Path("out/data.yaml").read_text()
    path = "out/images/a__32__64___0.tif"
    assert (seen(path) == bands[:, :32, 64:96]).all()
    with rasterio.open(path) as tile:
        assert ((tile.dataset_mask() > 0) == HAS_DATA[:32, 64:96]).all()
    scenes.geotiff("in/a.tif", bands.astype(np.float32))
    with pytest.warns(obbtool.ObbWarning, match=r"8 or 16 bits.*'a\.tif'"):
        obbtool.split(labels, "floats", images="in", **options)


def assert_only_the_data_is_stretched(values):
    low, high = np.quantile(values[HAS_DATA], [0.02, 0.98])
    expected = np.where(HAS_DATA, (255 * (values - low) / (high - low)).clip(0, 255), 0)
    assert np.abs(drawn()[..., 0] - expected).max() <= 1
    crop = cropped(table([[60, 10, 80, 30]], images="a"))
    assert np.abs(crop - expected[10:30, 60:80]).max() <= 1


@ignore_outside
@pytest.mark.parametrize(
    ("dtype", "fill", "nodata"),
    [
        ("float32", -9999, -9999),
        ("float32", np.finfo("float32").min, float(np.finfo("float32").min)),
        ("float32", np.nan, None),
        ("float32", -np.inf, None),
        ("uint16", 65535, 65535),
        ("uint16", 0, 0),
    ],
)
def test_no_data_is_black_and_not_in_the_stretch(dtype, fill, nodata, bands, use_reader):
    values = bands[0] + 1000.0
    scenes.geotiff("in/a.tif", np.where(HAS_DATA, values, fill)[None].astype(dtype), nodata=nodata)
    use_reader()
    assert_only_the_data_is_stretched(values)


@ignore_outside
@pytest.mark.parametrize("kind", ["mask", "alpha"])
def test_what_a_mask_hides_is_black_and_not_in_the_stretch(kind, bands):
    values = np.where(HAS_DATA, bands[0] + 1000.0, 60_000)
    if kind == "alpha":
        scenes.geotiff("in/a.tif", np.uint16([values, HAS_DATA * 65535]), alpha="YES")
    else:
        scenes.geotiff("in/a.tif", np.uint16([values]))
        add_mask()
    assert_only_the_data_is_stretched(values)


@ignore_outside
def test_an_image_without_any_data_is_black(bands, use_reader):
    scenes.geotiff("in/a.tif", np.full((1, 60, 100), np.nan, np.float32))
    use_reader()
    assert not drawn().any()
