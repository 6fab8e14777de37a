import io
import struct
import zlib

import numpy as np
import pytest
from helpers import PICTURES
from PIL import ExifTags, Image, ImageOps

from dark2onnx import Dark2OnnxError
from dark2onnx.vision.pictures import pages
from dark2onnx.vision.pictures.arrays import read_picture
from dark2onnx.vision.reading import read_all

pytestmark = pytest.mark.filterwarnings("error")

with Image.open(PICTURES / "scene-1.jpg") as scene:
    IMAGE = scene.resize((97, 60))


def encoded(image, kind="JPEG", **settings):
    file = io.BytesIO()
    image.save(file, kind, **settings)
    return file.getvalue()


def by_pillow(data):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB"))


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("settings", [{}, {"subsampling": 0}, {"subsampling": 1}, {"progressive": True}])
def test_a_jpeg_has_pillows_pixels_even_without_its_end_marker(mode, settings):
    data = encoded(IMAGE.convert(mode), **settings)
    for variant in (data, data[:-2], data + b"a trailer"):
        assert np.array_equal(read_picture(variant, 3), by_pillow(data))
    for cut in (data[:length] for length in range(30, len(data) - 8, 61)):
        with pytest.raises(Dark2OnnxError):
            read_picture(cut, 3)


def test_a_harmless_flaw_is_accepted():
    data = encoded(IMAGE)
    for marker in (b"\xff\xdb", b"\xff\xd9"):
        assert np.array_equal(read_picture(data.replace(marker, b"stray bytes" + marker, 1), 3), by_pillow(data))


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_pictures_are_turned_upright(kind, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation if kind != "TIFF" else min(8, max(1, orientation))
    data = encoded(IMAGE, kind, exif=exif)
    assert np.array_equal(read_picture(data, 3), by_pillow(data))
    assert np.array_equal(read_picture(Image.open(io.BytesIO(data)), 3), by_pillow(data))


def test_an_orientation_in_xmp_counts_too():
    assert read_picture(encoded(IMAGE, xmp=b'<x tiff:Orientation="6"/>'), 3).shape == (97, 60, 3)


@pytest.mark.parametrize(
    "tag",
    [
        struct.pack("<HHI4s", ExifTags.Base.XResolution, 2, 3, b"72"),  # text for a fraction
        struct.pack("<HHII", ExifTags.Base.Make, 4, 1, 7),  # a number for text
        struct.pack("<HHII", ExifTags.Base.Make, 2, 99, 5000),  # past the end
        struct.pack("<HHII", ExifTags.IFD.Exif, 4, 1, 5000),
    ],
)
def test_a_mistyped_exif_tag_does_not_matter(tag):
    turned = struct.pack("<HHII", ExifTags.Base.Orientation, 3, 1, 6)
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + turned + tag + bytes(4)
    upright = by_pillow(encoded(IMAGE))
    assert np.array_equal(read_picture(encoded(IMAGE, exif=exif), 3), np.rot90(upright, -1))
    assert np.array_equal(read_picture(encoded(IMAGE, exif=b"Exif\0\0nonsense"), 3), upright)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA"])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_any_mode_gives_the_channels_that_are_needed(mode, channels):
    image = IMAGE.convert(mode)
    want = np.atleast_3d(image.convert("RGBA").convert({1: "L", 3: "RGB", 4: "RGBA"}[channels]))
    assert np.array_equal(read_picture(encoded(image, "PNG"), channels), want)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_16_bits_become_8(kind):
    grey = np.asarray(IMAGE.convert("L"))
    assert np.array_equal(read_picture(encoded(Image.fromarray(grey * np.uint16(257)), kind), 1)[..., 0], grey)


@pytest.mark.parametrize("mode", ["I", "F"])
def test_a_picture_without_a_fixed_range_is_refused(mode):
    image = IMAGE.convert("L").convert(mode)
    for picture in (image, encoded(image, "TIFF")):
        with pytest.raises(Dark2OnnxError, match="no fixed range"):
            read_picture(picture, 3)


@pytest.mark.parametrize("side", [17_000, 60_000])
def test_a_picture_past_the_limit_is_refused_by_its_header(side):
    png, jpeg = bytearray(encoded(IMAGE, "PNG")), encoded(IMAGE)
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    for data in (png, jpeg.replace(struct.pack(">HH", 60, 97), struct.pack(">HH", side, side), 1)):
        with pytest.raises(Dark2OnnxError, match="limit of 268 megapixels"):
            read_picture(data, 3)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "GIF"])
def test_pillows_own_limit_neither_applies_nor_changes(monkeypatch, kind):
    data = encoded(IMAGE, kind)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert read_picture(data, 3).shape == (60, 97, 3)
    assert Image.MAX_IMAGE_PIXELS == 100 and pages.MOST_PIXELS > 200e6


def test_previews_are_not_frames():
    for kind in ("MPO", "TIFF"):
        preview = IMAGE.resize((8, 8))
        preview.encoderinfo = {"tiffinfo": {ExifTags.Base.NewSubfileType: 1}}
        data = encoded(IMAGE.copy(), kind, save_all=True, append_images=[preview])
        assert list(read_all(data, 3, np.shape)) == [(60, 97, 3)]


def test_reading_many_keeps_the_order_and_stops_at_a_bad_one():
    files = [encoded(IMAGE.resize((width, 5))) for width in range(1, 20)]
    shapes = []
    with pytest.raises(Dark2OnnxError, match="not a picture"):
        shapes.extend(read_all([*files, b"%!PS-Adobe-3.0 EPSF-3.0", *files], 1, np.shape, threads=3))
    assert shapes == [(5, width, 1) for width in range(1, 20)]
