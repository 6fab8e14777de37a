"""The .wts text format: a count of entries, then lines of key, element count and float32 words in hex."""

import re
from binascii import unhexlify
from pathlib import Path

import numpy as np

from dark2onnx.base import limits
from dark2onnx.base.errors import LimitError, SourceError
from dark2onnx.base.files import reading
from dark2onnx.base.types import Array
from dark2onnx.frontends.torch.checkpoint import Checkpoint, plain_tensors

_WORD = 9  # eight digits and a space


def starts_as_wts(start: bytes) -> bool:
    return re.match(rb"(\xef\xbb\xbf)? *[0-9]+[ \t\r]*\n\s*[!-~]", start) is not None


def read_wts(path: Path) -> Checkpoint:
    """A line at a time, so that only the values stay in memory."""
    tensors: dict[str, Array] = {}
    with reading(path) as file:
        if path.stat().st_size > limits.MODEL_BYTES // 4 * _WORD:
            raise LimitError(f"{path}: the weights are past the 2 GB that an ONNX file can hold")
        promised = file.readline(64).removeprefix(b"\xef\xbb\xbf").strip()
        if not promised.isdigit():
            raise SourceError(f"{path}, line 1: not a .wts file, which starts with its number of entries")
        if int(promised) > limits.OPERATIONS:
            raise LimitError(f"{path}, line 1: past the limit of {limits.OPERATIONS:,} entries")
        for number, line in enumerate(file, 2):
            if line.isspace():
                continue
            try:
                key, values = _parse(line)
                if key in tensors and key == "conv.weight":  # its keys do not say which layer they are of
                    raise SourceError(
                        f"{path} is from the cfg and .wts pair that DeepStream-Yolo once wrote, which dark2onnx does "
                        "not read. Convert the .pt file that the pair was made from"
                    )
                if key in tensors or len(tensors) == int(promised):
                    raise ValueError(f"{key} is " + ("given twice" if key in tensors else "more than line 1 promises"))
            except ValueError as error:
                raise SourceError(f"{path}, line {number}: {error}") from error
            tensors[key] = values
    if len(tensors) != int(promised):
        raise SourceError(f"{path}: line 1 promises {int(promised)} entries, but the file ends after {len(tensors)}")
    return Checkpoint(path, plain_tensors(tensors), shapeless=True)


def _parse(line: bytes) -> tuple[str, Array]:
    name, count, words = (*line.split(None, 2), b"", b"")[:3]
    key = name[:200].decode(errors="replace")
    if not count.isdigit() or len(count) > 12:
        raise ValueError("expected a key, a count and hex words")
    try:
        values = np.frombuffer(unhexlify(_digits(words, int(count))), ">f4")
    except ValueError as error:
        raise ValueError(f"{key} does not have {int(count)} hex words: the file is cut short or damaged") from error
    return key, values.astype(np.float32)


def _digits(words: bytes, count: int) -> bytes:
    end = count * _WORD - 1
    if count and len(words) > end and not words[end:].strip():
        grid = np.frombuffer(words, [("digits", "V8"), ("gap", "u1")], count)
        if (grid["gap"][:-1] == ord(" ")).all():
            return grid["digits"].tobytes()
    # Upstream's reader also takes other spacing and shorter words. But a short word at the very end is a cut.
    parts = words.split()
    is_cut = bool(parts) and len(parts[-1]) < 8 and not words[-1:].isspace()
    if len(parts) != count or is_cut or any(len(part) > 8 for part in parts):
        raise ValueError("wrong number of digits")
    return b"".join(part.rjust(8, b"0") for part in parts)
