import logging
import shutil
import ssl
import subprocess
import sys
import threading
import time
import traceback
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from videos import (
    PASSWORD,
    camera,
    copy_of,
    files_in,
    moving_scene,
    played,
    read_video,
    rtsp_camera,
    serving,
    until_error,
    write_video,
)

from dark2onnx.base.errors import VideoError
from dark2onnx.vision.video import opening
from dark2onnx.vision.video.decoding import VideoDecoder
from dark2onnx.vision.video.encoding import writing_video
from dark2onnx.vision.video.playback import Playback
from dark2onnx.vision.video.sources import WRITTEN_SUFFIXES, Video, is_video

pytestmark = pytest.mark.filterwarnings("error")

SCENE = moving_scene(36)


def test_what_counts_as_a_video(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("1", "folder.mp4"):
        Path(name).mkdir()
    assert all(map(is_video, ["a.MP4", Path("a.mkv"), 0, "0", "/dev/video2", "rtsp://a/b.jpg", Path("rtsp://a/b")]))
    assert not any(map(is_video, ["1", "2024", Path("0"), True, "folder.mp4", "a.gif", "C:/a.jpg", b"a.mp4"]))


def test_a_slow_reader_gets_every_frame_of_a_file_exactly(tmp_path):
    frames = []
    for frame in read_video(write_video(tmp_path / "12:30 ü.mkv", SCENE[:12])):
        frames.append(frame)
        time.sleep(0.005)
    assert [(item.number, item.time, item.dropped, item.live) for item in frames] == [
        (index, index / 25, 0, False) for index in range(12)
    ]
    assert np.array_equal([frame.pixels for frame in frames], SCENE[:12])


def test_a_live_sources_damaged_frame_is_left_out(tmp_path):
    def in_slices(stream):
        stream.codec_context.options["slices"] = "2"

    path = write_video(tmp_path / "a.h264", SCENE[:14], "h264", "yuv420p", prepare=in_slices)
    with av.open(path) as container:
        packet = list(container.demux())[12]
    data, quarter = bytearray(path.read_bytes()), packet.size // 4
    data[packet.pos + 3 * quarter : packet.pos + 4 * quarter] = bytes(quarter)
    path.write_bytes(data)
    numbers = [decoded.number for decoded in VideoDecoder(av.open(path), "camera", live=True).decode()]
    assert numbers[:12] == list(range(12)) and 12 not in numbers


@pytest.mark.parametrize("suffix", [".mkv", ".mp4", ".flv"])
def test_gaps_in_time_and_a_longer_sound_track_are_not_damage(tmp_path, suffix):
    times = [0, 40, 90, 700, 730, 2000, 2040]
    path = write_video(tmp_path / f"a{suffix}", SCENE[:7], "h264", "yuv420p", times=times, sound=3)
    assert [round(frame.time * 1000) for frame in read_video(path)] == times


@pytest.mark.parametrize(
    ("degrees", "mirrored"), [(90, False), (180, False), (270, False), (0, True), (90, True), (270, True)]
)
def test_frames_are_upright_and_so_is_the_copy(tmp_path, degrees, mirrored):
    def prepare(stream):
        stream.set_display_rotation(degrees, hflip=mirrored)
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    path = write_video(tmp_path / "a.mov", SCENE[:2], "png", "rgb24", prepare=prepare)
    upright = np.rot90(SCENE[0], degrees // 90)[:, :: -1 if mirrored else 1]
    assert np.array_equal(next(read_video(path)).pixels, upright)
    with av.open(copy_of(path, tmp_path / "copy.mp4")) as container:
        frame = next(container.decode(video=0))
        assert container.streams.video[0].sample_aspect_ratio == (Fraction(3, 4) if degrees % 180 else Fraction(4, 3))
    assert frame.rotation == 0 and np.abs(frame.to_ndarray(format="rgb24") - upright.astype(int)).mean() < 4


@pytest.mark.parametrize("suffix", WRITTEN_SUFFIXES)
def test_a_copy_keeps_the_timing_and_colours_and_pads_odd_sides(tmp_path, suffix):
    times = [0, 40, 80, 120] if suffix == ".avi" else [0, 33, 100, 517]
    frames = moving_scene(4, (191, 119))
    copy = played(copy_of(write_video(tmp_path / "a.mkv", frames, times=times), tmp_path / f"copy{suffix}"))
    assert [round(seconds * 1000) for seconds, _ in copy] == times
    with av.open(tmp_path / f"copy{suffix}") as container:
        assert container.duration == (times[-1] + 40) * 1000
    assert copy[0][1].shape == (120, 192, 3) and np.abs(copy[0][1][:119, :191] - frames[0].astype(int)).mean() < 4


@pytest.mark.parametrize("every", [1801, 10**20])
@pytest.mark.parametrize("suffix", [".mp4", ".avi"])
def test_a_phones_uneven_rate_can_be_thinned_by_any_number(tmp_path, suffix, every):
    playback = Playback(Fraction(54_000_000, 1_800_517), Fraction(1, 90_000), Fraction(1))
    with writing_video(tmp_path / f"a{suffix}", playback, every) as add:
        add(SCENE[0], 0)
    assert len(played(tmp_path / f"a{suffix}")) == 1


def test_a_title_in_another_encoding_does_no_harm(tmp_path):
    path = write_video(tmp_path / "a.avi", SCENE[:2], prepare=lambda stream: stream.metadata.update(title="Cafe"))
    path.write_bytes(path.read_bytes().replace(b"Cafe", "Café".encode("cp1252")))
    assert b"Caf\xe9" in path.read_bytes() and len(list(read_video(path))) == 2


def test_a_recording_may_start_between_key_frames(tmp_path):
    path = write_video(tmp_path / "a.ts", SCENE, "h264", "yuv420p")
    with av.open(path) as container:
        start = list(container.demux())[4].pos
    path.write_bytes(path.read_bytes()[start:])
    assert len(list(read_video(path))) == 24


def test_times_rise_in_joined_recordings(tmp_path):
    path = write_video(tmp_path / "a.ts", SCENE[:6], "h264", "yuv420p")
    path.write_bytes(path.read_bytes() * 2)
    assert [frame.time for frame in read_video(path)] == [index / 25 for index in range(12)]


def test_an_interrupted_copy_can_be_played_unless_it_is_empty(tmp_path):
    video = Video(write_video(tmp_path / "a.mkv", SCENE[:1])).open()
    for count in (0, 5):
        with pytest.raises(KeyboardInterrupt), video.writing_copy(tmp_path / f"{count}.mp4") as add:
            for index in range(count):
                add(SCENE[index], index / 25)
            raise KeyboardInterrupt
    assert sorted(path.name for path in tmp_path.iterdir()) == ["5.mp4", "a.mkv"]
    assert len(played(tmp_path / "5.mp4")) == 5


def test_a_reader_that_leaves_ends_the_decoding(tmp_path):
    frames = read_video(write_video(tmp_path / "a.mkv", SCENE))
    next(frames)
    frames.close()
    assert "dark2onnx-ahead" not in [thread.name for thread in threading.enumerate()]


def test_what_cannot_be_opened(tmp_path, monkeypatch):
    (tmp_path / "text.mp4").write_text("not a video")
    assert "text.mp4: cannot be opened: not a video" in str(until_error(tmp_path / "text.mp4")[1])
    assert "no such file" in str(until_error(tmp_path / "missing.mp4")[1])
    assert "must start with one of rtsp" in str(until_error("rtps://127.0.0.1/a")[1])
    monkeypatch.setitem(sys.modules, "av", None)
    assert "dark2onnx[video]" in str(until_error(tmp_path / "text.mp4")[1])


@pytest.mark.parametrize(
    ("platform", "opened"), [("linux", ("/dev/video7", "v4l2")), ("darwin", ("7", "avfoundation"))]
)
def test_a_camera_is_live(tmp_path, monkeypatch, platform, opened):
    container, asked = av.open(write_video(tmp_path / "a.mkv", SCENE[:3])), []
    with monkeypatch.context() as patch:
        patch.setattr(av, "open", lambda name, _, format, **__: asked.append((name, format)) or container)
        patch.setattr(opening.os.path, "exists", lambda _: True)
        patch.setattr(sys, "platform", platform)
        video = Video(7).open()
    last = list(video.frames())[-1]
    assert asked == [opened] and (last.path, last.live, last.number) == ("camera 7", True, 2)


@pytest.mark.parametrize("server", [lambda: serving(camera(SCENE)), lambda: rtsp_camera(SCENE)], ids=["http", "rtsp"])
def test_a_live_source_drops_stale_frames_and_counts_them(server):
    frames = []
    with server() as address:
        for frame in read_video(address):
            frames.append(frame)
            time.sleep(0.05)
    assert len(frames) < 20 and len(frames) + sum(frame.dropped for frame in frames) == 36
    assert frames[-1].number == 35 and frames[-1].live and "://***@127.0.0.1:" in frames[-1].path
    assert np.abs(frames[-1].pixels - SCENE[35].astype(int)).mean() < 6


def test_a_live_playlist_is_played_at_its_own_pace(tmp_path):
    write_video(tmp_path / "a.m3u8", SCENE * 2, "h264", "yuv420p", hls_time="9", hls_flags="omit_endlist")
    with serving(files_in(tmp_path)) as address:
        started, frames = time.monotonic(), read_video(f"{address}/a.m3u8")
        frame = next(frame for frame in frames if frame.number >= 5)
        assert frame.live and time.monotonic() - started > frame.time >= 0.2
        frames.close()


def test_a_recording_on_a_server_drops_nothing(tmp_path):
    write_video(tmp_path / "a.ts", SCENE[:12], "h264", "yuv420p")
    with serving(files_in(tmp_path)) as address:
        assert [time.sleep(0.005) or frame.number for frame in read_video(f"{address}/a.ts")] == list(range(12))


def test_a_stream_that_falls_silent_is_an_error(monkeypatch):
    monkeypatch.setattr(opening, "SECONDS_OF_SILENCE", 0.5)
    ended = threading.Event()
    with serving(camera(SCENE, 0, then=ended.wait)) as address:
        frames, error = until_error(address)
        ended.set()
    assert frames and "nothing came for 0.5 seconds" in str(error)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_a_certificate_must_be_trusted(tmp_path, monkeypatch):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=127.0.0.1"
    subprocess.run([*command.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")

    def redirect(handler):
        handler.send_response(302)
        handler.send_header("Location", address)
        handler.end_headers()

    with serving(camera(SCENE, 0), tls) as address, serving(redirect) as redirecting:
        assert "SSL_CERT_FILE" in str(until_error(address)[1])
        assert "cannot be opened" in str(until_error(redirecting)[1])
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
        assert [list(read_video(source))[-1].number for source in (address, redirecting)] == [35, 35]


def test_no_error_or_log_holds_the_password(tmp_path, caplog, capfd):
    write_video(tmp_path / "a.m3u8", SCENE, "h264", "yuv420p", hls_time="0.4")
    (tmp_path / "text").write_text("not a video")
    caplog.set_level(1, "libav")
    av.logging.set_level(av.logging.TRACE)
    try:
        with serving(files_in(tmp_path)) as address:
            shown = list(map(repr, read_video(f"{address}/a.m3u8?token={PASSWORD}")))
            wrong = [address.replace("admin", "guest"), f"{address}/text", Path(f"{address}/text")]
            errors = [until_error(source)[1] for source in wrong]
    finally:
        av.logging.set_level(None)
        logging.getLogger("libav").setLevel(logging.WARNING)
    assert len(shown) == 36 and "401" in str(errors[0])
    assert all(error.__context__ is None for error in errors)
    shown += [line for error in errors for line in traceback.format_exception(error)]
    assert PASSWORD not in "".join([*shown, caplog.text, *capfd.readouterr()])


@pytest.mark.parametrize("address", ["https://", "rtsp://user:secret@/main", "rtsp://user:secret@:554/main"])
def test_an_address_without_a_host_is_not_opened(address, monkeypatch):
    monkeypatch.setattr(av, "open", lambda *_, **__: pytest.fail("it was opened"))
    with pytest.raises(VideoError, match="has no host"):
        Video(address).open()
