import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from PIL import Image

from dark2onnx.base.errors import FileError, OptionError
from dark2onnx.vision.drawing import fonts
from dark2onnx.vision.drawing.annotations import MISSED, RIGHT, WRONG, draw, readable_name, save_picture

NAMES = ["circle", "square"]


def write_font(path, letters):
    pen = TTGlyphPen(None)
    pen.moveTo((100, 0))
    pen.lineTo((300, 700))
    pen.lineTo((500, 0))
    pen.closePath()
    builder = FontBuilder(1000)
    builder.setupGlyphOrder([".notdef", "mark"])
    builder.setupCharacterMap({ord(letter): "mark" for letter in letters + "0123456789%"})
    builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "mark": pen.glyph()})
    builder.setupHorizontalMetrics({".notdef": (600, 0), "mark": (600, 100)})
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": path.stem, "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)
    return str(path)


@pytest.fixture
def installed(tmp_path, monkeypatch):
    (tmp_path / "damaged.ttf").write_text("not a font")
    files = [
        str(tmp_path / "damaged.ttf"),
        write_font(tmp_path / "a.ttf", "круг" + "café"),
        write_font(tmp_path / "b.ttf", "圆"),
    ]
    monkeypatch.setattr(fonts, "_installed", lambda: files)
    fonts.find_font.cache_clear()
    yield files
    fonts.find_font.cache_clear()


def test_a_name_gets_a_font_with_its_letters_or_else_its_number(installed, tmp_path):
    assert readable_name("traffic  light", 1) == ("traffic light", fonts.BUILT_IN)
    assert readable_name("круг", 1) == ("круг", installed[1])
    assert readable_name("cafe\u0301", 1) == ("café", installed[1])
    assert readable_name("圆", 1) == ("圆", installed[2])
    assert readable_name("方", 1) == readable_name("", 1) == ("class 1", fonts.BUILT_IN)
    chosen = write_font(tmp_path / "chosen.ttf", "方cat")
    assert [readable_name(name, 1, chosen)[1] for name in ("方", "cat", "圆")] == [chosen, chosen, installed[2]]
    for bad, cause in ((installed[0], "not a TrueType"), (tmp_path / "missing.ttf", "no such file")):
        with pytest.raises(FileError, match=cause):
            readable_name("cat", 1, bad)


def test_the_box_is_where_it_belongs_and_the_caption_above_it():
    pixels = np.zeros((200, 300), np.uint8)
    drawn = draw(pixels, np.array([[50, 60, 250, 160]]), np.array([0.9]), np.array([1]), NAMES).any(axis=2)
    assert not pixels.any() and not drawn[62:158, 52:248].any() and drawn[45:60, 50:100].all()
    assert np.flatnonzero(drawn[100]).tolist() == [50, 51, 248, 249]
    assert np.flatnonzero(drawn[:, 200]).tolist() == [60, 61, 158, 159]


def test_captions_do_not_bury_a_crowd():
    corners = np.mgrid[20:2000:50, 20:2000:50].reshape(2, -1).T
    boxes, count = np.hstack([corners, corners + 30]), len(corners)
    drawn = draw(np.zeros((2000, 2000, 3), np.uint8), boxes, np.ones(count), np.zeros(count), NAMES).any(axis=2)
    assert all(drawn[y1 + 15, x1] for x1, y1, _, _ in boxes)
    assert max(drawn[y1 + 2 : y2 - 2, x1 + 2 : x2 - 2].mean() for x1, y1, x2, y2 in boxes[100:]) < 0.9
    assert 0.09 < drawn.mean() < 0.2


def test_lines_and_captions_grow_with_the_object_and_captions_can_be_left_out():
    boxes = np.array([[100, 100, 112, 112], [1000, 500, 2000, 1500]])
    arguments = (np.zeros((2160, 3840, 3), np.uint8), boxes, np.ones(2), np.zeros(2), NAMES)
    lines = draw(*arguments, captions=False).any(axis=2)
    assert not lines[101:111, 101:111].any()
    assert (lines[106].sum(), lines[1000].sum()) == (2 * 2, 2 * 8)
    captions = draw(*arguments).any(axis=2) & ~lines
    assert not captions[100:112, 100:112].any()
    assert captions[:, 105].sum() == 14 and captions[:, 1005].sum() > 80


@pytest.mark.parametrize("side", [1, 5, 40])
def test_boxes_outside_a_tiny_picture(side):
    boxes = np.array([[-9, -9, 99, 99], [50, 50, 60, 60], [3, 3, 1, 1], [-np.inf, 0, np.inf, 2]])
    drawn = draw(np.zeros((side, side, 3), np.uint8), boxes, np.ones(4), np.zeros(4), NAMES)
    assert drawn.shape == (side, side, 3) and drawn[-1, -1].any()


def test_truths_are_dashed_and_a_classifier_lists_its_classes():
    pixels, nothing = np.full((200, 300, 3), 128, np.uint8), np.zeros(0)
    drawn = draw(pixels, np.zeros((0, 4)), nothing, nothing, NAMES, truths=np.array([[50, 60, 250, 160, 1]]))
    assert set(drawn[60, 50:250, 0]) == {255, 20} and (drawn[161, 51] == 255).all()
    boxes, truths = (
        np.array([[10, 30, 90, 90], [110, 30, 190, 90]]),
        np.array([[10, 110, 90, 170, 0], [110, 110, 190, 170, 0]]),
    )
    verdicts = {"truths": truths, "wrong": np.array([False, True]), "missed": np.array([False, True])}
    drawn = draw(pixels, boxes, np.ones(2), np.zeros(2), NAMES, **verdicts)
    assert [tuple(drawn[y, x]) for x, y in ((10, 60), (110, 60), (11, 171), (111, 171))] == [
        RIGHT,
        WRONG,
        (128, 128, 128),
        MISSED,
    ]
    listed = (draw(pixels, None, np.array([0.7, 0.3]), np.array([1, 0]), NAMES) != 128).any(axis=2)
    assert listed[10, 5] and listed[30, 5] and not listed[50:].any()


def test_the_suffix_chooses_the_format(tmp_path):
    for name, kind in (("a.JPG", "JPEG"), ("a.png", "PNG")):
        save_picture(Image.new("RGB", (4, 4)), tmp_path / name)
        with Image.open(tmp_path / name) as image:
            assert image.format == kind
    with pytest.raises(OptionError, match="suffix"):
        save_picture(Image.new("RGB", (4, 4)), tmp_path / "a.txt")
    for name in ("wide.webp", "wide.jpg"):
        with pytest.raises(FileError, match="cannot be written"):
            save_picture(Image.new("RGB", (70_000, 1)), tmp_path / name)
