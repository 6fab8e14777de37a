"""The exception tree. Everything that bad input causes is a Dark2OnnxError."""


class Dark2OnnxError(Exception):
    """Bad input or usage. The message names the cause and the remedy."""


class SourceError(Dark2OnnxError):
    """A cfg, weights, checkpoint or names file cannot be used."""


class ShapeError(SourceError):
    """Tensors do not fit the operation that reads them."""


class LimitError(Dark2OnnxError):
    """The input is past one of the limits in `dark2onnx.base.limits`."""


class OptionError(Dark2OnnxError):
    """An option has a bad value, or does not suit this network."""


class FileError(Dark2OnnxError):
    """A file cannot be read or written."""


class ModelError(Dark2OnnxError):
    """An ONNX file is damaged, or unsuited to the command."""


class DivergedError(SourceError, ModelError):
    """Weights hold NaN or infinity, or make the network compute them, as when training has diverged."""


class PictureError(Dark2OnnxError):
    """A picture or its label file cannot be used."""


class VideoError(PictureError):
    """A video, camera or stream cannot be read to its end."""


class ProviderError(Dark2OnnxError):
    """ONNX Runtime, or the execution provider that was asked for, cannot run here."""


class PassError(Dark2OnnxError):
    """A graph rewrite failed. This is a fault of dark2onnx."""


class AccuracyError(Dark2OnnxError):
    """A reduced-precision model is too far from float32 to hand out."""
