"""Telling whether a video file is whole, from what FFmpeg reads and decodes. It skips whatever it cannot."""

import math
import re
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer

from dark2onnx.vision.video import containers

# Matroska has only a few bytes between two packets.
_MOST_BYTES_BETWEEN = 128
# Sound is padded, so a recorded duration may lie a little past the last packet.
_SOUND_SECONDS = 0.1
# In these, a frame lasts until the next begins. So only its codec can tell whether the last one is whole.
_WITHOUT_FRAME_LENGTHS = ("mpegts", "mpeg", "mpegvideo", "h264", "hevc", "mjpeg", "jpeg_pipe")
# The start codes of a frame's headers, and of its slices.
_START_CODES = {
    "hevc": (rb"\0\0\x01[\x40\x42\x44\x4e]", rb"\0\0\x01[\0-\x3f]"),
    **dict.fromkeys(("mpeg1video", "mpeg2video"), (rb"\0\0\x01[\0\xb3]", rb"\0\0\x01[\x01-\xaf]")),
}
_WITH_DURATION = ("matroska", "flv", "asf", "mxf")  # for other formats, FFmpeg's duration is an estimate


class DamageCheck:
    """Is shown each packet of each stream, and each decoded frame. `path` is None for a recording on a server."""

    def __init__(self, container: InputContainer, video: av.VideoStream, frame_seconds: float, path: Path | None):
        self._container = container
        self._video = video
        self._frame_seconds = frame_seconds
        self._path = path
        self._format = container.format.name.split(",")[0]
        self._frames = self._packets = 0
        self._damaged_at: int | None = None
        self._ends_in_broken_packet = self._skipped_bytes = self._starts_with_key_frame = False
        self._last_bytes = range(0)  # of the packet that lies furthest into the file
        self._end = self._video_end = 0.0
        self._last_packet_pts = self._last_frame_pts = -math.inf
        self._key_packets: deque[av.Packet[Any]] = deque(maxlen=2)  # a frame may need the one before its own too
        self._last_packet: av.Packet[Any] | None = None

    def mark(self) -> None:
        # A recording of a stream starts anywhere, and nothing before its first key frame can be decoded.
        is_lead_in = not self._frames and not self._starts_with_key_frame
        if self._damaged_at is None and not is_lead_in:
            self._damaged_at = self._frames

    def see_frame(self, image: av.VideoFrame) -> None:
        if image.is_corrupt:
            self.mark()
        self._frames += 1
        self._last_frame_pts = math.inf if image.pts is None else max(self._last_frame_pts, image.pts)

    def see_packet(self, packet: "av.Packet[Any]") -> None:
        tick = float(packet.time_base or 0)
        start = ((packet.dts if packet.pts is None else packet.pts) or 0) * tick
        end = start + (packet.duration or 0) * tick
        self._end = max(self._end, end)
        self._ends_in_broken_packet = packet.is_corrupt
        self._follow_bytes(packet)
        if packet.stream_index != self._video.index:
            return
        if not self._packets:
            self._starts_with_key_frame = packet.is_keyframe
        # A gap in time alone is a variable frame rate. With a gap in the bytes, the reader has jumped over damage.
        if self._skipped_bytes and self._packets and start > self._video_end + self._frame_seconds / 2:
            self.mark()
        self._skipped_bytes = False
        self._video_end = max(self._video_end, end)
        self._packets += 1
        if packet.is_keyframe:
            self._key_packets.append(packet)
        self._last_packet = packet
        if packet.pts is not None and not packet.is_discard:
            self._last_packet_pts = max(self._last_packet_pts, packet.pts)

    def verdict(self) -> str | None:
        """What is wrong with the file, once all of it has been seen."""
        if self.is_cut_short():
            return "the video is cut short"
        if self._damaged_at is not None:
            return f"the video is damaged, first near frame {self._damaged_at:,}"
        index = self._video.index_entries
        lacks_packets = self._packets < len(index) and self._packets < sum(entry.size > 0 for entry in index)
        if lacks_packets or self._lost_last_frames():
            return "the video is damaged or cut short: some of its frames are missing"
        return None

    def is_cut_short(self) -> bool:
        """This needs only the packets to have been seen."""
        return self._ends_in_broken_packet or self._is_shorter_than_recorded() or self._ends_inside_frame()

    def _lost_last_frames(self) -> bool:
        """PyAV drops an error that comes while the decoder's threads hand out their last frames."""
        # AVI's timestamps are only guesses, and MPEG-4 has packets that repeat a frame and give none.
        if self._format == "avi" or self._video.codec_context.name == "mpeg4":
            return False
        lost_seconds = (self._last_packet_pts - self._last_frame_pts) * float(self._video.time_base or 0)
        return lost_seconds > 0.75 * self._frame_seconds

    def _is_shorter_than_recorded(self) -> bool:
        if self._path:
            return containers.is_cut_short(self._path, self._format, self._last_bytes)
        slack = 1.5 * self._frame_seconds + (_SOUND_SECONDS if len(self._container.streams) > 1 else 0)
        return self._format in _WITH_DURATION and self._end + slack < (self._container.duration or 0) / av.time_base

    def _ends_inside_frame(self) -> bool:
        """Where a decoder may drop the last frame, or make up its rest, without a word."""
        if self._format not in _WITHOUT_FRAME_LENGTHS or not self._last_packet:
            return False
        codec = self._video.codec_context
        last = bytes(self._last_packet)
        if codec.name == "mjpeg":
            return last.rfind(b"\xff\xd9") < last.rfind(b"\xff\xd8")  # a picture starts and does not end
        if (codes := _START_CODES.get(codec.name)) and re.search(codes[0], last) and not re.search(codes[1], last):
            return True
        if codec.name not in ("h264", "hevc"):
            return False
        # A whole frame decodes alike whatever bytes follow it.
        earlier = [bytes(packet) for packet in self._key_packets if packet is not self._last_packet]
        plain = _decode_alone(codec, [*earlier, last])
        return any(_decode_alone(codec, [*earlier, last + filler * 4096]) != plain for filler in (b"\x55", b"\xc3"))

    def _follow_bytes(self, packet: "av.Packet[Any]") -> None:
        if packet.pos is None:
            return
        if self._format != "matroska":
            if packet.pos >= self._last_bytes.start:
                self._last_bytes = range(packet.pos, packet.pos + packet.size)
            return
        if self._last_bytes and packet.pos - self._last_bytes.stop > _MOST_BYTES_BETWEEN:
            self._skipped_bytes = True
        start = max(packet.pos, self._last_bytes.stop)  # packets of sound may share one position
        self._last_bytes = range(start, start + packet.size + sum(extra.data_size for extra in packet.iter_sidedata()))


def _decode_alone(like: av.VideoCodecContext, packets: list[bytes]) -> list[bytes]:
    """The brightness of these packets in a new decoder, which makes up any other frames that they refer to."""
    codec = av.CodecContext.create(like.name, "r")
    assert isinstance(codec, av.VideoCodecContext)
    codec.extradata = like.extradata
    codec.thread_count = 1
    codec.options = {"flags": "output_corrupt", "flags2": "showall"}
    images = []
    for packet in (*map(av.Packet, packets), None):
        with suppress(av.FFmpegError):
            images += codec.decode(packet)
    return [image.to_ndarray(format="gray").tobytes() for image in images]
