"""Telling from a video file's own bytes whether it ends too soon. FFmpeg takes any cut for the end.

Each container is a run of elements that record their lengths. A file is cut short if one of them reaches past its end.
Bytes that begin no element, such as padding or a phone's trailer, end the search and are no fault.
"""

import io
import re
import struct
from collections.abc import Callable
from pathlib import Path

from dark2onnx.base.files import reading

_HEADER_BYTES = 512  # holds any element's header, and what FLV and MXF record of the whole file
_TRANSPORT_PACKET_BYTES = 188
_UNKNOWN_32 = 0xFFFFFFFF  # a length that a writer to a pipe could not go back and fill in
_ASF_OBJECT = re.compile(rb"[\x30\x36]\x26\xb2\x75")  # the header and the data
_MXF_KEY = b"\x06\x0e\x2b\x34"
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"


def is_cut_short(path: Path, container: str, last_packet: range) -> bool:
    """`container` is FFmpeg's first name for the format, and `last_packet` the bytes that it gave for that packet."""
    with reading(path) as file:
        size = file.seek(0, io.SEEK_END)

        def header_at(position: int) -> bytes:
            file.seek(position)
            return file.read(_HEADER_BYTES).ljust(_HEADER_BYTES, b"\0")

        if container == "yuv4mpegpipe":  # FFmpeg leaves out a frame that is not whole
            return header_at(last_packet.stop).startswith(b"F")
        if container == "nut":  # it gives what there is of the frame, and a finished file ends with an index
            return last_packet.stop >= size
        if _recorded_size(container, header_at(0)) > size:
            return True
        length_of = _FROM_START.get(container) or _FROM_LAST_PACKET.get(container)
        position = 0 if container in _FROM_START else last_packet.start
        header = b""
        while length_of and position < size and (length := length_of(header := header_at(position))):
            position += length
            if header.startswith(_MATROSKA_SEGMENT) and length > _HEADER_BYTES:  # anything may follow it
                break
        # A last segment of 255 bytes means that the packet goes on in another page.
        return position > size or (header.startswith(b"OggS") and header[26 + header[26]] == 255)


def _recorded_size(container: str, start: bytes) -> float:
    """The least size that the header gives the file. This finds a cut between two frames too."""
    if container == "flv" and (field := re.search(rb"filesize\0(.{8})", start, re.DOTALL)):
        return float(struct.unpack(">d", field[1])[0])
    if container == "mxf" and start.startswith(_MXF_KEY):
        footer = _mxf_value(start)[0] + 24
        return int.from_bytes(start[footer : footer + 8]) + 1
    return 0


def _mp4_box(header: bytes) -> int | None:
    length, name, long_length = struct.unpack_from(">I4sQ", header)
    known = (b"ftyp", b"styp", b"moov", b"moof", b"mdat", b"sidx", b"free", b"skip", b"wide", b"uuid", b"meta", b"pdin")
    return (long_length if length == 1 else length) if name in known else None


def _avi_chunk(header: bytes) -> int | None:
    name, length = struct.unpack_from("<4sI", header)
    return 8 + length if name == b"RIFF" and 0 < length < _UNKNOWN_32 else None


def _asf_object(header: bytes) -> int | None:
    return int.from_bytes(header[16:24], "little") if _ASF_OBJECT.match(header) else None


def _matroska_element(header: bytes) -> int | None:
    """An element of unknown length, as a live recording has, is entered."""
    name_bytes = 9 - header[0].bit_length()
    length_bytes = 9 - header[name_bytes].bit_length()
    if name_bytes > 4:
        return None
    if length_bytes > 8:  # also where the file ends inside this header
        return name_bytes + 1
    unknown = (1 << 7 * length_bytes) - 1
    length = int.from_bytes(header[name_bytes : name_bytes + length_bytes]) & unknown
    return name_bytes + length_bytes + (0 if length == unknown else length)


def _transport_packet(header: bytes) -> int | None:
    """Camcorders put 4 bytes before each."""
    if header.startswith(b"G") and not header[4] == header[_TRANSPORT_PACKET_BYTES + 8] == ord("G"):
        return _TRANSPORT_PACKET_BYTES
    return _TRANSPORT_PACKET_BYTES + 4 if header[4] == ord("G") else None


def _program_packet(header: bytes) -> int | None:
    if not header.startswith(b"\0\0\1") or header[3] < 0xBA:
        return None
    if header[3] == 0xBA:  # a pack's header, in MPEG-2 or MPEG-1
        return 14 + (header[13] & 7) if header[4] & 0x40 else 12
    return 6 + int.from_bytes(header[4:6])


def _flv_tag(header: bytes) -> int | None:
    return 15 + int.from_bytes(header[1:4]) if header[0] in (8, 9, 18) else None


def _ogg_page(header: bytes) -> int | None:
    segments = header[27 : 27 + header[26]]
    return 27 + len(segments) + sum(segments) if header.startswith(b"OggS") else None


def _mxf_value(header: bytes) -> tuple[int, int]:
    """Where an element's value starts, and its length."""
    if header[16] < 0x80:
        return 17, header[16]
    start = 17 + (header[16] & 0x7F)
    return start, int.from_bytes(header[17:start])


_FROM_START: dict[str, Callable[[bytes], int | None]] = {
    "mov": _mp4_box,
    "avi": _avi_chunk,
    "asf": _asf_object,
    "matroska": _matroska_element,
}
_FROM_LAST_PACKET: dict[str, Callable[[bytes], int | None]] = {
    "mpegts": _transport_packet,
    "mpeg": _program_packet,
    "flv": _flv_tag,
    "ogg": _ogg_page,
    "mxf": lambda header: sum(_mxf_value(header)) if header.startswith(_MXF_KEY) else None,
    "ivf": lambda header: 12 + int.from_bytes(header[:4], "little"),
}
