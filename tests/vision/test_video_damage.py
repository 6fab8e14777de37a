import av
import numpy as np
import pytest
from videos import files_in, moving_scene, read_video, serving, until_error, write_video

from dark2onnx.base.errors import VideoError
from dark2onnx.vision.video import decoding

pytestmark = pytest.mark.filterwarnings("error")

SCENE = moving_scene(36)
KINDS = {
    "a.mp4": ("h264", "yuv420p", {"movflags": "faststart"}),
    "fragments.mp4": ("h264", "yuv420p", {"movflags": "frag_keyframe+empty_moov"}),
    "a.mkv": ("h264", "yuv420p", {}),
    "lossless.mkv": ("ffv1", "bgr0", {}),
    "a.avi": ("mpeg4", "yuv420p", {}),
    "reordered.avi": ("h264", "yuv420p", {}),
    "a.ts": ("h264", "yuv420p", {}),
    "a.h264": ("h264", "yuv420p", {}),
    "a.flv": ("h264", "yuv420p", {}),
}
OTHER_KINDS = {
    "live.mkv": ("h264", "yuv420p", {"live": "1"}),
    "a.webm": ("libvpx", "yuv420p", {}),
    "a.ogv": ("libvpx", "yuv420p", {}),
    "a.ivf": ("libvpx", "yuv420p", {}),
    "a.wmv": ("wmv2", "yuv420p", {}),
    "a.mxf": ("mpeg2video", "yuv420p", {}),
    "a.mpg": ("mpeg2video", "yuv420p", {}),
    "a.m2v": ("mpeg2video", "yuv420p", {}),
    "a.m2ts": ("h264", "yuv420p", {}),
    "hevc.ts": ("hevc", "yuv420p", {}),
    "hevc.mpg": ("hevc", "yuv420p", {}),
    "a.hevc": ("hevc", "yuv420p", {}),
    "a.mjpeg": ("mjpeg", "yuvj420p", {}),
    "mjpeg.avi": ("mjpeg", "yuvj420p", {}),
    "a.y4m": ("rawvideo", "yuv420p", {}),
    "a.nut": ("ffv1", "bgr0", {}),
}


def packets_of(path):
    with av.open(path) as container:
        return [bytes(packet) for packet in container.demux(video=0) if packet.size]


@pytest.mark.parametrize("cores", [2, 8])
@pytest.mark.parametrize("name", KINDS)
def test_a_damaged_file_gives_what_it_can_and_then_says_so(tmp_path, monkeypatch, name, cores):
    monkeypatch.setattr(decoding, "usable_cores", lambda: cores)
    codec, pixels, options = KINDS[name]
    path = write_video(tmp_path / name, SCENE, codec, pixels, **options)
    whole = list(read_video(path))
    assert [frame.time for frame in whole] == [index / 25 for index in range(36)]
    data = path.read_bytes()
    with av.open(path) as container:
        packet = max(list(container.demux())[12:30], key=lambda packet: packet.size)
    middle = packet.pos + packet.size // 2
    # In a raw stream, zeros are lawful padding.
    junk = np.random.default_rng(0).bytes(packet.size) if name == "a.h264" else bytes(packet.size)
    for damaged in (data[:middle], data[:middle] + junk + data[middle + packet.size :]):
        path.write_bytes(damaged)
        frames, error = until_error(path)
        assert f"Frames read: {len(frames)}" in str(error) and name in str(error)
        assert np.array_equal([frame.pixels for frame in frames[:9]], [frame.pixels for frame in whole[:9]])


@pytest.mark.parametrize("name", KINDS | OTHER_KINDS)
def test_a_file_that_ends_inside_a_frame_fails_and_a_whole_one_does_not(tmp_path, name):
    codec, pixels, options = (KINDS | OTHER_KINDS)[name]
    noise = np.random.default_rng(0).integers(0, 40, (16, 120, 192, 3), np.uint8)  # so that no frame is tiny
    path = write_video(tmp_path / name, np.array(SCENE[:16]) // 2 + noise, codec, pixels, **options)
    data, whole = path.read_bytes(), packets_of(path)
    for padding in [b""] if path.suffix in (".ivf", ".y4m") else [b"", bytes(1001)]:  # those would be a frame
        path.write_bytes(data + padding)
        assert len(list(read_video(path))) == 16
    # Besides anywhere, files are cut between a disk's blocks and between the packets of a transport stream.
    cuts = [len(data) * share // 100 // unit * unit for share in (45, 60, 75) for unit in (1, 188, 192, 2048)]
    for cut in cuts:
        path.write_bytes(data[:cut])
        records_no_length = path.suffix in (".ts", ".m2ts", ".mpg", ".h264", ".hevc", ".m2v", ".mjpeg")
        if not (records_no_length and packets_of(path)[-1].startswith(tuple(whole))):
            assert name in str(until_error(path)[1])


def test_a_verdict_does_not_depend_on_which_thread_is_first(tmp_path, monkeypatch):
    def verdict(cores):
        monkeypatch.setattr(decoding, "usable_cores", lambda: cores)
        try:
            return len(list(read_video(path)))
        except VideoError as error:
            return str(error)

    path = write_video(tmp_path / "a.flv", SCENE, "h264", "yuv420p")
    data, verdicts = path.read_bytes(), []
    with av.open(path) as container:
        packets = [packet for packet in container.demux() if packet.size]
    for packet in packets[-5:]:
        start, count = packet.pos + 20 + packet.size // 2, packet.size // 3
        path.write_bytes(data[:start] + bytes(count) + data[start + count :])
        verdicts.append(verdict(1))
        assert {verdict(8) for _ in range(20)} == {verdicts[-1]}
    assert sum("damaged" in str(text) for text in verdicts) >= 2  # zeros may happen to decode


def test_an_avi_with_empty_frames_is_whole(tmp_path):
    """FFmpeg writes one between any two frames when it copies a stream into an AVI."""
    source = write_video(tmp_path / "a.mp4", SCENE[:6], "mpeg4", "yuv420p")
    with av.open(source) as old, av.open(tmp_path / "a.avi", "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for packet in list(old.demux())[:-1]:
            packet.stream = stream
            new.mux(packet)
    with av.open(tmp_path / "a.avi") as container:
        assert container.streams.video[0].frames > 6
    assert [frame.time for frame in read_video(tmp_path / "a.avi")] == pytest.approx(np.arange(6) / 25, abs=0.002)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_recording_on_a_server_may_be_cut_short_too(tmp_path, name):
    codec, pixels, options = KINDS[name]
    path = write_video(tmp_path / name, SCENE, codec, pixels, **options)
    with serving(files_in(tmp_path)) as address:
        assert len(list(read_video(f"{address}/{name}"))) == 36
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
        assert "cut short" in str(until_error(f"{address}/{name}")[1])
