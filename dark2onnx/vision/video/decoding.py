"""From an open video to its frames, noticing the damage that FFmpeg passes over."""

import errno
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import av.filter
import av.logging
from av.container import InputContainer

from dark2onnx.base.errors import VideoError
from dark2onnx.base.types import Array
from dark2onnx.vision.parallel import usable_cores
from dark2onnx.vision.video import colours
from dark2onnx.vision.video.damage import DamageCheck
from dark2onnx.vision.video.opening import describe
from dark2onnx.vision.video.playback import Clock, Playback

_SMALL_FRAME_PIXELS = 1280 * 720
_MOST_H264_THREADS = 8
_MOST_H264_DELAY = 16  # frames, in FFmpeg
_H264_END_OF_SEQUENCE = b"\x0a"


class DecodedFrame(NamedTuple):
    """A frame in the codec's own colours."""

    image: av.VideoFrame
    number: int
    time: float


class VideoDecoder:
    """Owns the container, and closes it when the frames end. `path` is its file, if it is one."""

    def __init__(self, container: InputContainer, name: str, live: bool, path: Path | None = None) -> None:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
            container.close()
            raise VideoError(f"{name}: holds no video that can be decoded")
        self._container = container
        self._stream = stream
        self._name = name
        self._live = live
        self._closing_packets = _set_threads(stream.codec_context, container.format.name, live)
        self._colour_tags = colours.tags_of(stream.codec_context)  # now, as decoding replaces the container's
        self.playback = Playback.of(stream)
        self.length = stream.frames or None
        self.seconds = 0.0
        self._damage = DamageCheck(container, stream, float(1 / self.playback.rate), path)

    def decode(self) -> Generator[DecodedFrame, None, None]:
        """A live source's damaged frames are left out, but keep their numbers."""
        clock = Clock(self._container.format, self.playback, self._live)
        started = time.monotonic()
        # A live playlist comes several seconds at once, and all but the last frame of those would be dropped.
        needs_pacing = self._live and self._container.format.name == "hls"
        done = 0
        failure = None
        with self._container, av.logging.Capture() as log:
            try:
                for image in self._images():
                    log.clear()
                    colours.fill_in_tags(image, self._colour_tags)
                    if not done:
                        self._see_first(image)
                    self._damage.see_frame(image)
                    seconds = clock.time_of(image)
                    if needs_pacing:
                        time.sleep(min(max(0, started + seconds - time.monotonic()), 1))
                    if not (self._live and image.is_corrupt):
                        yield DecodedFrame(image, done, seconds)
                    done += 1
            except av.FFmpegError as error:
                failure = describe(error)
            if not self._live:
                failure = failure or self._damage.verdict()
        if failure or not done:
            raise VideoError(f"{self._name}: {failure or 'there are no frames'}. Frames read: {done:,}")

    def count_frames(self) -> int | None:
        """In place of `decode`, and many times faster. None for a file that is cut short."""
        count = 0
        with self._container, suppress(av.FFmpegError):
            for packet in self._container.demux():
                if packet.size:
                    self._damage.see_packet(packet)
                    count += packet.stream_index == self._stream.index and not packet.is_discard
            return None if self._damage.is_cut_short() else count
        return None

    def pixels(self, image: av.VideoFrame) -> Array:
        """Upright RGB bytes. Any thread may call it."""
        try:
            return self.playback.upright(colours.to_rgb(image))
        except av.FFmpegError as error:
            raise VideoError(f"{self._name}: its colours cannot be converted: {describe(error)}") from None

    def _see_first(self, image: av.VideoFrame) -> None:
        if colours.needs_dolby_vision(image):
            raise VideoError(f"{self._name}: Dolby Vision profile 5 cannot be read. Export it as HDR10, HLG or SDR")
        is_png = self._stream.codec_context.name in ("png", "apng")
        self.playback.read_rotation(_without_colour_profile(image) if is_png else image)

    def _images(self) -> Iterator[av.VideoFrame]:
        """All that can be decoded, also when reading fails partway."""
        # A file's last packet is flagged when it is cut short. Decoding it would lose the good frames before it too.
        suspect: list[av.Packet[Any]] = []
        try:
            for packet in self._container.demux():
                if packet.size:
                    self._damage.see_packet(packet)
                if packet.size and packet.stream_index == self._stream.index:
                    suspect.append(packet)
                    while suspect and not packet.is_corrupt:
                        yield from self._decode(suspect.pop(0))
        except av.FFmpegError as error:
            # A response of unknown length ends when the server hangs up, which FFmpeg takes for a failure.
            has_ended = error.errno == errno.EIO and self._live and self._name.startswith("http") and not suspect
            if not has_ended:
                yield from self._flush()
                raise
        yield from self._flush()

    def _flush(self) -> Iterator[av.VideoFrame]:
        for packet in (*self._closing_packets, None):
            yield from self._decode(packet)

    def _decode(self, packet: "av.Packet[Any] | None") -> list[av.VideoFrame]:
        started = time.perf_counter()
        try:
            return self._stream.decode(packet)
        except av.FFmpegError:
            self._damage.mark()
            return []
        finally:
            self.seconds += time.perf_counter() - started


def _without_colour_profile(image: av.VideoFrame) -> av.VideoFrame:
    """A PNG's has a name, which PyAV 18 frees twice once `side_data` has been read."""
    graph = av.filter.Graph()
    source = graph.add_buffer(width=image.width, height=image.height, format=image.format, time_base=Fraction(1))
    graph.link_nodes(source, graph.add("sidedata", mode="delete", type="ICC_PROFILE"), graph.add("buffersink"))
    graph.vpush(image)
    return graph.vpull()


def _set_threads(codec: av.VideoCodecContext, format: str, live: bool) -> "list[av.Packet[Any]]":
    """Threads that each take a frame are the fastest. Returns the packets that the codec then needs at the end."""
    cores = usable_cores()
    # With one core left beside the model's, handing small frames from thread to thread costs more than it gains.
    is_small = cores <= 2 and 0 < codec.width * codec.height <= _SMALL_FRAME_PIXELS
    # H.264's slice threads do not flag a damaged frame, and MPEG-4's frame threads may flag it too late.
    # An AVI's frames are timed by when they come out, which the delay below would shift.
    if is_small or codec.name == "mpeg4" or (codec.name == "h264" and (live or format == "avi")):
        codec.thread_type = "NONE"
        return []
    codec.thread_type = "SLICE" if live else "AUTO"  # frame threads hold frames back
    if codec.name != "h264":
        return []
    # One thread may hand out a frame before the thread that decodes it has flagged it as damaged. So frames are held
    # back by one more for each thread, and at the end packets with no picture push the last ones out.
    reordering = max(codec.reorder_depth, 4)
    codec.thread_count = max(1, min(cores + 1, _MOST_H264_THREADS, _MOST_H264_DELAY - reordering))
    codec.reorder_depth = min(reordering + codec.thread_count, _MOST_H264_DELAY)
    header = codec.extradata or b""
    length_bytes = (header[4] & 3) + 1 if len(header) > 4 and header[0] == 1 else 4  # as 4, it is a start code too
    return [av.Packet((1).to_bytes(length_bytes) + _H264_END_OF_SEQUENCE) for _ in range(codec.thread_count)]
