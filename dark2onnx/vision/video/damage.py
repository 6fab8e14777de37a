"""Telling whether a video file is whole. FFmpeg skips what it cannot read, and takes a cut for the end."""

from typing import Any

import av
from av.container import InputContainer

# Matroska has only a few bytes between two packets.
_MOST_BYTES_BETWEEN = 128
# Sound is padded, so a recorded duration may lie a little past the last packet.
_SOUND_SECONDS = 0.1
_TRANSPORT_PACKET_BYTES = (188, 192, 204)


class DamageCheck:
    """Is shown each packet of each stream, and each decoded frame."""

    def __init__(self, container: InputContainer, video: av.VideoStream, frame_seconds: float) -> None:
        self._container, self._video, self._frame_seconds = container, video, frame_seconds
        self._format = container.format.name.split(",")[0]
        self._frames = self._packets = 0
        self._damaged_at: int | None = None
        self._ends_in_broken_packet = self._skipped_bytes = self._starts_with_key_frame = False
        self._next_byte: int | None = None
        self._end = self._video_end = 0.0
        self._last_packet_pts = self._last_frame_pts = -float("inf")

    def mark(self) -> None:
        # A recording of a stream starts anywhere, and nothing before its first key frame can be decoded.
        is_lead_in = not self._frames and not self._starts_with_key_frame
        if self._damaged_at is None and not is_lead_in:
            self._damaged_at = self._frames

    def see_frame(self, image: av.VideoFrame) -> None:
        if image.is_corrupt:
            self.mark()
        self._frames += 1
        self._last_frame_pts = float("inf") if image.pts is None else max(self._last_frame_pts, image.pts)

    def see_packet(self, packet: "av.Packet[Any]") -> None:
        stamp = packet.dts if packet.pts is None else packet.pts
        start = float((stamp or 0) * (packet.time_base or 0))
        end = start + float((packet.duration or 0) * (packet.time_base or 0))
        self._ends_in_broken_packet = packet.is_corrupt
        self._end = max(self._end, end)
        if self._format == "matroska":
            self._follow_bytes(packet)
        if packet.stream_index != self._video.index:
            return
        if not self._packets:
            self._starts_with_key_frame = packet.is_keyframe
        # A gap in time alone is a variable frame rate. With a gap in the bytes, the reader has jumped over damage.
        if self._skipped_bytes and self._packets and start > self._video_end + self._frame_seconds / 2:
            self.mark()
        self._skipped_bytes, self._video_end = False, max(self._video_end, end)
        self._packets += 1
        if packet.pts is not None and not packet.is_discard:
            self._last_packet_pts = max(self._last_packet_pts, packet.pts)

    def verdict(self) -> str | None:
        """What is wrong with the file, once all of it has been seen."""
        if self._is_cut_short():
            return "the video is cut short"
        if self._damaged_at is not None:
            return f"the video is damaged, first near frame {self._damaged_at:,}"
        # An error in the last frames is lost among the decoder's threads. AVI's timestamps are only guesses.
        lost_seconds = (self._last_packet_pts - self._last_frame_pts) * float(self._video.time_base or 0)
        lost_its_end = lost_seconds > 0.75 * self._frame_seconds and self._format != "avi"
        if lost_its_end or self._packets < len(self._video.index_entries):
            return "the video is damaged or cut short: some of its frames are missing"
        return None

    def _is_cut_short(self) -> bool:
        size = max(0, self._container.size or 0)
        if self._format == "mpegts" and all(size % packet for packet in _TRANSPORT_PACKET_BYTES):
            return True
        slack = 1.5 * self._frame_seconds + (_SOUND_SECONDS if len(self._container.streams) > 1 else 0)
        return self._ends_in_broken_packet or self._end + slack < self._recorded_seconds()

    def _recorded_seconds(self) -> float:
        """The length in the file's header. For other formats, FFmpeg's duration is an estimate."""
        if self._format == "avi":
            return float(self._video.frames * (self._video.time_base or 0))
        return (self._container.duration or 0) / av.time_base if self._format in ("matroska", "flv") else 0

    def _follow_bytes(self, packet: "av.Packet[Any]") -> None:
        if packet.pos is None:
            return
        if self._next_byte is not None and packet.pos - self._next_byte > _MOST_BYTES_BETWEEN:
            self._skipped_bytes = True
        # Packets of sound may share one position.
        start = max(packet.pos, self._next_byte or 0)
        self._next_byte = start + packet.size + sum(extra.data_size for extra in packet.iter_sidedata())
