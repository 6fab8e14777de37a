"""The tree of modules that a stock YOLOv5 would have pickled, for files that hold only its tensors."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from dark2onnx.frontends.torch.checkpoint import Module
from dark2onnx.frontends.torch.state_dict import StateDict
from dark2onnx.model.options.source import ActivationName

_EPSILON = 1e-3  # not in the file, and not PyTorch's default
_ACTIVATIONS: dict[ActivationName, tuple[str, dict[str, float]]] = {
    "silu": ("SiLU", {}),
    "leaky": ("LeakyReLU", {"negative_slope": 0.1}),
    "relu": ("ReLU", {}),
    "relu6": ("ReLU6", {}),
    "hardswish": ("Hardswish", {}),
    "mish": ("Mish", {}),
    "elu": ("ELU", {"alpha": 1.0}),
}
_RELATIVES = {
    r"model\.\d+\.proto\..*": "a YOLOv5 segmentation model, which dark2onnx does not cover",
    r"model\.\d+\.linear\.weight": "a YOLOv5 classifier. Convert the .pt file that training saved",
    r".*\.(implicit|rbr_\w+\..*|cv7\..*)": "a YOLOv7 or a relative. Convert the .pt file that training saved",
    r".*\.dfl\.conv\.weight": "an anchor-free model (YOLOv5u or YOLOv8), which dark2onnx does not cover",
    r"model\.2\.cv4\.conv\.weight": "YOLOv5 v1.0 to v3.1, whose activations vary. Convert its .pt file",
}
_LEVELS_BY_DETECT_LAYER = {24: 3, 33: 4}
_STOCK_SIZES = {(256, 3): "n", (512, 3): "s", (768, 6): "m", (1024, 9): "l", (1280, 12): "x"}


def _activation_module(name: ActivationName) -> Module:
    kind, attributes = _ACTIVATIONS[name]
    return _torch(kind, "", **attributes)


def _torch(kind: str, key: str, **attributes: Any) -> Module:
    return Module(f"torch.nn.{kind}", key, attributes)


def _block(kind: str, key: str, children: dict[str, Module], **attributes: Any) -> Module:
    return Module(f"models.common.{kind}", key, attributes, children)


def _sequence(key: str, modules: list[Module]) -> Module:
    return Module("torch.nn.Sequential", key, {}, {str(index): module for index, module in enumerate(modules)})


def _conv2d(key: str, filters: int, size: int = 1, stride: int = 1) -> Module:
    geometry = {"kernel_size": size, "stride": stride, "padding": (size - 1) // 2, "dilation": 1, "groups": 1}
    return _torch("Conv2d", key, out_channels=filters, **geometry)


def _pool(size: int) -> Module:
    return _torch("MaxPool2d", "", kernel_size=size, stride=1, padding=size // 2, dilation=1, ceil_mode=False)


def _count_levels(tensors: StateDict) -> int:
    for pattern, relative in _RELATIVES.items():
        if sign := next((key for key in tensors.keys if re.fullmatch(pattern, key)), None):
            raise tensors.error(f"it has {sign[:100]}, so it is {relative}")
    owners = [int(found[1]) for key in tensors.keys if (found := re.fullmatch(r"model\.(\d{1,4})\.anchors", key))]
    if not owners:
        raise tensors.error("not a YOLOv5 detector: the key model.24.anchors (model.33.anchors for P6) is missing")
    if owners[0] not in _LEVELS_BY_DETECT_LAYER:
        raise tensors.error(
            f"this is a modified YOLOv5, or a relative: it has model.{owners[0]}.anchors, and not layer 24 or 33. "
            "Convert the .pt file that training saved, which records the structure"
        )
    return _LEVELS_BY_DETECT_LAYER[owners[0]]


class StockYolov5:
    """Works out the release, channels and repeats from the keys and their sizes."""

    def __init__(self, tensors: StateDict, activation: ActivationName) -> None:
        self._tensors = tensors
        self._activation = _activation_module(activation)
        self._levels = _count_levels(tensors)
        self._has_focus = "model.0.conv.conv.weight" in tensors.keys
        self._layers: list[Module] = []
        skips = self._backbone()
        self.description = self._describe()
        self._detect(self._neck(skips))
        self.root = Module("models.yolo.Model", "", {}, {"model": _sequence("model", self._layers)})
        stem = "model.0.conv" if self._has_focus else "model.0"
        self.channels = max(1, tensors.count(f"{stem}.conv.weight") // (36 * self._filters(stem)))

    @property
    def _key(self) -> str:
        """Of the layer that is added next."""
        return f"model.{len(self._layers)}"

    def _add(self, module: Module, sources: int | list[int] = -1) -> int:
        """Gives the layer's number."""
        self._layers.append(replace(module, attributes={**module.attributes, "f": sources}))
        return len(self._layers) - 1

    def _is_fused(self, key: str) -> bool:
        return f"{key}.conv.bias" in self._tensors.keys and f"{key}.bn.weight" not in self._tensors.keys

    def _filters(self, key: str) -> int:
        return self._tensors.count(f"{key}.conv.bias" if self._is_fused(key) else f"{key}.bn.weight")

    def _repeats(self, key: str) -> int:
        count = 1
        while f"{key}.m.{count}.cv1.conv.weight" in self._tensors.keys:
            count += 1
        return count

    def _conv(self, key: str, size: int = 1, stride: int = 1) -> Module:
        children = {"conv": _conv2d(f"{key}.conv", self._filters(key), size, stride), "act": self._activation}
        if not self._is_fused(key):
            children["bn"] = _torch("BatchNorm2d", f"{key}.bn", eps=_EPSILON)
        return _block("Conv", key, children)

    def _convs(self, key: str, **sizes: int) -> dict[str, Module]:
        return {name: self._conv(f"{key}.{name}", size) for name, size in sizes.items()}

    def _c3(self, residual: bool = False) -> int:
        key = self._key
        inner_keys = [f"{key}.m.{index}" for index in range(self._repeats(key))]
        inner = [_block("Bottleneck", item, self._convs(item, cv1=1, cv2=3), add=residual) for item in inner_keys]
        return self._add(_block("C3", key, self._convs(key, cv1=1, cv2=1, cv3=1) | {"m": _sequence(f"{key}.m", inner)}))

    def _pyramid(self, kind: str, pools: Module) -> None:
        self._add(_block(kind, self._key, self._convs(self._key, cv1=1, cv2=1) | {"m": pools}))

    def _halve(self) -> None:
        self._add(self._conv(self._key, 3, 2))

    def _merge_with(self, other: int) -> int:
        self._add(_block("Concat", self._key, {}, d=1), [-1, other])
        return self._c3()

    def _backbone(self) -> list[int]:
        """Gives the layers that the neck reads, finest first."""
        key = self._key
        self._add(_block("Focus", key, self._convs(key, conv=3)) if self._has_focus else self._conv(key, 6, 2))
        stages = []
        for _ in range(self._levels):
            self._halve()
            stages.append(self._c3(residual=True))
        self._halve()
        if self._has_focus:
            self._pyramid("SPP", _sequence("", [*map(_pool, (5, 9, 13) if self._levels == 3 else (3, 5, 7))]))
            self._c3()
        else:
            self._c3(residual=True)
            self._pyramid("SPPF", _pool(5))
        return stages[1:]

    def _neck(self, skips: list[int]) -> list[int]:
        """Gives the layers that Detect reads, finest first."""
        narrowed = []
        for skip in reversed(skips):
            narrowed.append(self._add(self._conv(self._key)))
            self._add(_torch("Upsample", self._key, scale_factor=2, mode="nearest"))
            finest = self._merge_with(skip)
        feeds = [finest]
        for other in reversed(narrowed):
            self._halve()
            feeds.append(self._merge_with(other))
        return feeds

    def _detect(self, feeds: list[int]) -> None:
        key = self._key
        tensors = self._tensors
        strides = 8 << np.arange(self._levels)
        anchors = max(1, tensors.count(f"{key}.anchors") // (2 * self._levels))
        classes = max(1, tensors.count(f"{key}.m.0.bias") // anchors - 5)
        convs = [_conv2d(f"{key}.m.{level}", anchors * (5 + classes)) for level in range(self._levels)]
        self._add(
            _block("Detect", key, {"m": _sequence(f"{key}.m", convs)}, na=anchors, nc=classes, stride=strides), feeds
        )

    def _describe(self) -> str:
        widest = self._filters(f"model.{2 * self._levels + 1}")
        repeats = self._repeats("model.6")
        letter = _STOCK_SIZES.get((widest, repeats), "")
        four_levels = "6" if letter else " P6"
        name = f"YOLOv5{letter}{four_levels if self._levels == 4 else ''}"
        release = "v4.0 or v5.0 (Focus, SPP)" if self._has_focus else "v6.0 to v7.0 (6×6 stem, SPPF)"
        return f"{name}, {release}, depth multiple about {repeats / 9:.2f}, width multiple about {widest / 1024:.2f}"
