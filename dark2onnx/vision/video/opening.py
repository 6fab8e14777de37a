"""Opening a video file, a camera or a stream with FFmpeg."""

import errno
import os
import re
import ssl
import sys
from pathlib import Path
from typing import Any

import av
import av.logging
from av.container import InputContainer

from dark2onnx.base.addresses import SCHEMES, split_address
from dark2onnx.base.errors import FileError, VideoError
from dark2onnx.base.files import reading

_MAY_LISTEN = ("udp", "tcp", "rtp")
_NO_HOST = re.compile(r"([^/]*@)?(:[0-9]*)?([/?][^@]*)?$")
SECONDS_OF_SILENCE = 10.0
_ENCRYPTED = ("https", "rtsps", "rtmps")
_IS_PYAV_18 = av.__version__.startswith("18.")


def open_file(path: Path) -> InputContainer:
    try:
        with reading(path):
            pass
    except FileError as error:
        raise VideoError(str(error)) from None
    # The prefix keeps a name with a colon from being read as an address. A file must not lead to the network.
    return _open(f"file:{path}", str(path), None, {"protocol_whitelist": "file"})


def open_camera(number: int, name: str) -> InputContainer:
    if sys.platform == "darwin":
        return _open(str(number), name, "avfoundation", {"framerate": "30"})
    if sys.platform == "win32":
        cameras = [item.name for item in av.enumerate_input_devices("dshow") if "video" in item.media_types]
        if 0 <= number < len(cameras):
            return _open(f"video={cameras[number]}", name, "dshow", {})
    elif os.path.exists(device := f"/dev/video{number}"):  # noqa: PTH110
        return _open(device, name, "v4l2", {})
    raise VideoError(f"{name}: there is no such camera, nor a file named {number}")


def open_stream(address: str, name: str) -> InputContainer:
    scheme, rest = split_address(address) or ("", "")
    if scheme not in SCHEMES:
        raise VideoError(f"{name}: a stream's address must start with one of {', '.join(SCHEMES)}")
    # As from a shell variable that is not set. FFmpeg would send the password to this machine instead.
    if scheme not in _MAY_LISTEN and _NO_HOST.match(rest):
        raise VideoError(f"{name}: this address has no host")
    # Only options that the protocol takes, since PyAV 19 warns of any other.
    plain = {"analyzeduration": "500000"}  # microseconds. The frames that come meanwhile go stale
    if scheme.startswith("rtsp"):
        plain["rtsp_flags"] = "prefer_tcp"  # UDP loses packets
    encrypted = plain | {"tls_verify": "1"}  # or the password would go to whoever answers
    if trusted := ssl.get_default_verify_paths().cafile:
        encrypted["ca_file"] = trusted
    if scheme in _ENCRYPTED or _IS_PYAV_18:
        attempts = [encrypted]
    else:  # after a redirect to https, this FFmpeg checks the certificate unasked, but may not find the trusted ones
        attempts = [plain, encrypted] if scheme == "http" else [plain]
    return _open(f"{scheme}://{rest}", name, None, *attempts, timeout=SECONDS_OF_SILENCE)


def is_endless(container: InputContainer) -> bool:
    """A recording on a server has a duration or a size, and a live stream has neither. A playlist always has a size."""
    has_size = (container.size or 0) > 0 and container.format.name != "hls"
    return not (container.duration or has_size)


def describe(error: av.FFmpegError) -> str:
    """The cause alone. The error's own text quotes the address, password and all."""
    if isinstance(error, av.ExitError):
        return f"nothing came for {SECONDS_OF_SILENCE:g} seconds"
    if isinstance(error, av.InvalidDataError | av.EOFError):
        return "not a video, or one that is damaged or cut short"
    return str(error.strerror)


def _open(
    target: str, name: str, format: str | None, *attempts: dict[str, str], timeout: float | None = None
) -> InputContainer:
    """Each attempt is a set of options. The next is tried only after an I/O error, as a refused certificate gives."""
    # PyAV 18 raises on a title that is not UTF-8. Later versions do not, and have no such keyword.
    lenient: dict[str, Any] = {"metadata_errors": "replace"} if _IS_PYAV_18 else {}
    # FFmpeg's log quotes the address too, should the program around us have turned it on.
    with av.logging.Capture():
        for options in attempts:
            try:
                container: InputContainer = av.open(
                    target, "r", format, container_options=options, timeout=timeout, **lenient
                )
                return container
            except av.FFmpegError as error:
                cause = describe(error)
                if error.errno != errno.EIO:
                    break
                if target.partition(":")[0] in _ENCRYPTED:
                    cause += ". If it signs its own certificate, set SSL_CERT_FILE to a copy of that"
    # Raised out here, so that FFmpeg's error is not kept as its context.
    raise VideoError(f"{name}: cannot be opened: {cause}")
