import io
import struct
import zlib

import pytest
import rasterio
from PIL import Image, ImageOps, features

import obbtool
from obbtool.io.images.files import read_image_size
from obbtool.io.images.pixels import open_pixels


def encode_with_orientation(format, orientation, mode="RGB", endian=None):
    exif = Image.Exif()
    exif[271], exif[274], exif.endian = "A camera", orientation, endian
    Image.new(mode, (80, 40)).save(stream := io.BytesIO(), format, exif=exif.tobytes())
    return stream.getvalue()


@pytest.mark.parametrize("endian", "<>")
@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["jpeg", "png", "webp", "tiff", "avif"])
def test_a_size_is_given_after_exif_rotation(format, orientation, endian):
    if format == "avif" and "avif" not in features.get_supported_modules():
        pytest.skip("this Pillow has no AVIF")
    data = encode_with_orientation(format, orientation, endian=endian)
    shown = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).size
    assert read_image_size(io.BytesIO(data)) == shown == ((40, 80) if orientation > 4 else (80, 40))


def test_a_png_may_have_its_exif_after_the_pixels():
    Image.new("RGB", (80, 40)).save(stream := io.BytesIO(), "png")
    plain, exif = stream.getvalue(), Image.Exif()
    exif[274] = 6
    body = b"eXIf" + exif.tobytes()[6:]
    chunk = struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
    assert read_image_size(io.BytesIO(plain[:-12] + chunk + plain[-12:])) == (40, 80)
    assert read_image_size(io.BytesIO(plain[:-12] + chunk[:20])) == (80, 40)


@pytest.mark.parametrize(("format", "mode"), [("png", "RGB"), ("png", "I;16"), ("webp", "RGB")])
def test_labels_and_the_report_rotate_an_image_alike(format, mode, save, tmp_path):
    path = save(f"images/a.{format}", encode_with_orientation(format, 6, mode))
    table = obbtool.read(save("a.txt", "0 0 0 .5 0 .5 .5 0 .5\n"), images="images")
    assert table.boxes[0, 4:6].tolist() == [20, 40]
    assert open_pixels(tmp_path / path).scale_down(100).size == (40, 80)


@pytest.mark.parametrize("format", ["jpeg", "png", "webp", "tiff", "bmp", "gif", "ppm", "jpeg2000"])
def test_pillows_limit_on_pixels_does_not_apply_to_a_size(format, monkeypatch):
    Image.new("L", (80, 40)).save(stream := io.BytesIO(), format)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert read_image_size(io.BytesIO(stream.getvalue())) == (80, 40)


@pytest.mark.parametrize("size", [(1, 1), (16_383, 3), (257, 4097)])
@pytest.mark.parametrize(
    ("format", "mode", "options"),
    [
        ("jpeg", "RGB", {"progressive": True}),
        ("jpeg", "CMYK", {"icc_profile": b"\xff\xc0\xff\xda" * 40_000}),
        ("webp", "RGB", {}),
        ("webp", "RGB", {"lossless": True}),
        ("webp", "RGBA", {"icc_profile": b"odd"}),
    ],
    ids=["progressive", "long-profile", "lossy", "lossless", "extended"],
)
def test_the_size_of_each_kind_of_jpeg_and_webp_is_read(format, mode, options, size):
    Image.new(mode, size).save(stream := io.BytesIO(), format, **options)
    assert read_image_size(io.BytesIO(stream.getvalue())) == size


def test_a_webp_is_rotated_only_if_it_has_both_exif_and_its_flag():
    data = encode_with_orientation("webp", 6)
    without_flag = data[:20] + bytes([data[20] & ~8]) + data[21:]
    end = data.index(b"EXIF")
    without_exif = data[:4] + struct.pack("<I", end - 8) + data[8:end]
    for changed in without_flag, without_exif:
        shown = ImageOps.exif_transpose(Image.open(io.BytesIO(changed))).size
        assert read_image_size(io.BytesIO(changed)) == shown == (80, 40)


@pytest.mark.parametrize("format", ["jpeg", "webp"])
def test_a_file_that_ends_before_its_orientation_has_no_size(format):
    data = encode_with_orientation(format, 6)
    sizes = {read_image_size(io.BytesIO(data[:end])) for end in range(len(data) + 1)}
    assert sizes == {None, (40, 80)}


def test_a_jpegs_thumbnail_and_stray_bytes_do_not_change_its_size():
    Image.new("L", (8, 8)).save(thumbnail := io.BytesIO(), "jpeg")
    segment = b"\xff\xe2" + struct.pack(">H", thumbnail.tell() + 2) + thumbnail.getvalue()
    data = encode_with_orientation("jpeg", 6)
    padded = data[:2] + segment + b"\0stray\xff\0\xff\xff" + data[2:]
    assert read_image_size(io.BytesIO(padded)) == (40, 80)


@pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
@pytest.mark.parametrize("endianness", ["little", "big"])
@pytest.mark.parametrize("bigtiff", ["yes", "no"])
@pytest.mark.parametrize(("dtype", "count"), [("uint16", 13), ("float64", 3), ("complex64", 1)])
def test_the_size_of_a_tiff_that_pillow_cannot_decode_is_read(dtype, count, bigtiff, endianness):
    options = {"bigtiff": bigtiff, "endianness": endianness, "tiled": True, "sparse_ok": True}
    rasterio.open("a.tif", "w", "GTiff", 66_000, 2000, count, dtype=dtype, **options).close()
    with open("a.tif", "rb") as file:
        assert read_image_size(file) == (66_000, 2000)


@pytest.mark.parametrize("format", ["jpeg", "png", "webp", "tiff"])
def test_a_truncated_header_gives_the_right_size_or_none(format):
    data = encode_with_orientation(format, 1)
    sizes = {read_image_size(io.BytesIO(data[:end])) for end in range(min(len(data), 800))}
    assert sizes <= {None, (80, 40)}
