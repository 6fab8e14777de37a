"""What `verify` returns."""

from dataclasses import dataclass, field

from dark2onnx.ir.network import Layer


@dataclass(frozen=True)
class Difference:
    """A layer of the source, and how far the model is from it."""

    layer: int
    kind: str
    line: int | None
    key: str | None
    error: float

    @classmethod
    def of(cls, layer: Layer, error: float) -> "Difference":
        return cls(layer.index, layer.kind, layer.line, layer.key, error)

    def __str__(self) -> str:
        return str(Layer(self.layer, self.kind, self.line, None, 0, key=self.key))


@dataclass(frozen=True, kw_only=True)
class Report:
    """What `verify` found. Each error is the largest |got − want| / (1 + |want|), or a relative RMS error."""

    passed: bool
    tolerance: float
    provider: str
    inputs: int  # how many pictures were compared
    errors: dict[str, float]  # by output
    layers_compared: int = 0
    layer_error: float = 0.0  # the largest of them
    decoding_error: float | None = None  # of the steps after the heads, where they were also checked by themselves
    # These three back a wide tolerance.
    kernels_compared: int = 0  # weighted layers whose stored values were held against the source's, one by one
    weight_error: float | None = None  # the largest that the rounding of one layer's weights causes
    single_layer_error: float | None = None  # the largest that one layer causes as it runs
    first_difference: Difference | None = None
    faults: list[str] = field(default_factory=list)  # what fails it besides the errors, such as other weights
    causes: list[str] = field(default_factory=list)  # what the model does differently from the source, where known
    cost: str | None = None  # of those causes, in detections
    remedy: str | None = None
    notes: list[str] = field(default_factory=list)
