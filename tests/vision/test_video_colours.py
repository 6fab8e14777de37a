import gc

import av
import numpy as np
import pytest
from av.video.reformatter import ColorPrimaries, ColorTrc
from PIL import Image, ImageCms
from videos import copy_of, moving_scene, read_video, until_error, write_video

pytestmark = pytest.mark.filterwarnings("error")

COLOUR = (200, 40, 90)
TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])


def write_frame(path, frame, **tags):
    """Lossless, and with no colour tags but these."""
    tags = {"colorspace": 2} | tags
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", 25, width=frame.width, height=frame.height, pix_fmt=frame.format.name)
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
            setattr(frame, name, value)
        container.mux([*stream.encode(frame), *stream.encode()])
    return path


def plain_frame(size, matrix, range="MPEG"):
    frame = av.VideoFrame.from_ndarray(np.full((size[1], size[0], 3), COLOUR, np.uint8))
    return frame.reformat(format="yuv420p", dst_colorspace=matrix, dst_color_range=range)


def first_pixels(path):
    (frame,) = read_video(path)
    return frame.pixels.astype(int)


def hdr_video(path, light, transfer):
    """From linear BT.709 light in which white is 1, by the formulas of ITU-R BT.2100 and with white at 203 nits."""
    nits = 203 * light @ TO_BT2020.T
    if transfer == ColorTrc.SMPTE2084:
        power = (nits / 10_000) ** 0.1593017578125
        signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    else:
        luminance = (nits / 1000 @ [0.2627, 0.6780, 0.0593])[..., None]
        scene = nits / 1000 * (luminance + 1e-9) ** (-0.2 / 1.2)
        logarithm = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), logarithm)
    frame = av.VideoFrame.from_ndarray((signal.clip(0, 1) * 65535).round().astype(np.uint16), "rgb48le")
    frame = frame.reformat(format="yuv444p10le", dst_colorspace="BT2020", dst_color_range="MPEG")
    return write_frame(path, frame, colorspace=9, color_trc=transfer, color_primaries=ColorPrimaries.BT2020)


@pytest.mark.parametrize("size", [(16, 16), (1280, 720)])
@pytest.mark.parametrize(("matrix", "range"), [("ITU709", "MPEG"), ("ITU709", "JPEG"), ("ITU601", "JPEG")])
def test_colours_follow_the_matrix_and_range_in_the_file(tmp_path, size, matrix, range):
    frame = plain_frame(size, matrix, range)
    path = write_frame(tmp_path / "a.mkv", frame, colorspace=frame.colorspace, color_range=frame.color_range)
    assert np.abs(first_pixels(path) - COLOUR).max() <= 3


@pytest.mark.parametrize(
    ("size", "matrix"), [((720, 576), "ITU601"), ((1280, 544), "ITU709"), ((960, 720), "ITU709")], ids=str
)
def test_an_untagged_video_and_its_copy_have_the_matrix_of_their_size(tmp_path, size, matrix):
    path = write_frame(tmp_path / "a.mkv", plain_frame(size, matrix))
    assert np.abs(first_pixels(path) - COLOUR).max() <= 3
    for copy in ("copy.avi", "copy.mp4"):
        assert (
            np.abs(first_pixels(copy_of(path, tmp_path / copy)) - COLOUR).max() <= 6
        )  # the other matrix is off by 13 or more


@pytest.mark.parametrize("transfer", [ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67], ids=["PQ", "HLG"])
def test_hdr_gives_the_picture_that_it_was_made_from(tmp_path, transfer):
    scene = moving_scene(1)[0]
    error = np.abs(first_pixels(hdr_video(tmp_path / "a.mkv", (scene / 255) ** 2.4, transfer)) - scene)
    assert error.mean() < 2


@pytest.mark.parametrize("transfer", [ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67], ids=["PQ", "HLG"])
def test_what_is_brighter_than_white_keeps_its_detail(tmp_path, transfer):
    light = np.repeat([0.0, 1, 2, 4], 16 * 16 * 3).reshape(-1, 16, 3)
    black, *levels = first_pixels(hdr_video(tmp_path / "a.mkv", light, transfer))[8::16, 8, 1]
    assert black == 0 and levels[0] > 180 and min(np.diff(levels)) >= 20


@pytest.mark.parametrize("name", ["tagged.mkv", "tagged.mp4"])
def test_tags_that_only_the_container_has_count_too(tmp_path, name):
    """As tools leave them that mark a finished video as HDR."""
    grey = np.full((64, 64, 3), 148, np.uint8)  # white, in PQ
    untagged = write_video(tmp_path / "a.mkv", [grey], "hevc", "yuv420p10le")
    with av.open(untagged) as old, av.open(tmp_path / name, "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        codec = stream.codec_context
        codec.colorspace, codec.color_trc, codec.color_primaries = 9, ColorTrc.SMPTE2084, ColorPrimaries.BT2020
        packet = next(old.demux())
        packet.stream = stream
        new.mux(packet)
    assert first_pixels(untagged).max() < 155 and first_pixels(tmp_path / name).min() > 245


def test_png_frames_with_a_colour_profile_do_not_crash_the_program(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.new("RGB", (32, 16), COLOUR).save(tmp_path / "a.png", icc_profile=profile)
    with av.open(tmp_path / "a.png") as old, av.open(tmp_path / "a.mov", "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        stream.set_display_rotation(90)
        packet = next(old.demux())
        packet.stream = stream
        new.mux(packet)
    for _ in range(10):
        assert first_pixels(tmp_path / "a.mov").shape == (32, 16, 3)
        gc.collect(1)


def test_dolby_visions_own_colours_are_refused(tmp_path):
    path = write_frame(tmp_path / "a.mkv", plain_frame((16, 16), "ITU709"), colorspace=15)
    frames, error = until_error(path)
    assert not frames and "Dolby Vision" in str(error)
