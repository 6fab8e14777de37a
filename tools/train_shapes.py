"""Train the network of models/shapes.cfg on drawn shapes, write its Darknet weights and measure its mAP."""

import argparse
import struct
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from draw_shapes import CLASS_NAMES, draw_scene, write_dataset
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

MODELS = Path(__file__).resolve().parent.parent / "models"
# Far from the small seeds that others pick, so that their pictures are new to the network.
TRAINING_SEED = 7_000_001
EVALUATION_SEED = 7_000_002
BATCH_SIZE = 16
PEAK_LEARNING_RATE = 6e-3
# An anchor answers for a shape when neither of their sides differs by more than this factor.
MAX_ANCHOR_RATIO = 1.6
# Darknet's own settings for `detector map`.
SCORE_THRESHOLD = 0.005
NMS_THRESHOLD = 0.45

Options = dict[str, str]


class HeadOutput(NamedTuple):
    head: "YoloHead"
    # [picture, row, column, anchor, 4]: centre and size in fractions of the input.
    boxes: Tensor
    # [picture, row, column, anchor, 1 + classes]: objectness and classes before the logistic function.
    logits: Tensor


def read_cfg(path: Path) -> list[tuple[str, Options]]:
    sections: list[tuple[str, Options]] = []
    for raw_line in path.read_text(encoding="ascii").splitlines():
        line = "".join(raw_line.split())
        if line.startswith("["):
            sections.append((line.strip("[]"), {}))
        elif line and line[0] not in "#;":
            key, _, value = line.partition("=")
            sections[-1][1].setdefault(key, value)
    return sections


def integers(text: str) -> list[int]:
    return [int(item) for item in text.split(",")]


class Convolution(nn.Module):
    def __init__(self, input_channels: int, options: Options) -> None:
        super().__init__()
        filters, size, stride = int(options["filters"]), int(options["size"]), int(options["stride"])
        is_normalised = options.get("batch_normalize") == "1"
        padding = size // 2 if options.get("pad") == "1" else 0
        self.convolve = nn.Conv2d(input_channels, filters, size, stride, padding, bias=not is_normalised)
        self.normalise = nn.BatchNorm2d(filters, eps=1e-5, momentum=0.03) if is_normalised else nn.Identity()
        self.activate = {"leaky": nn.LeakyReLU(0.1), "mish": nn.Mish(), "linear": nn.Identity()}[options["activation"]]

    def forward(self, features: Tensor) -> Tensor:
        activated: Tensor = self.activate(self.normalise(self.convolve(features)))
        return activated

    def stored_arrays(self) -> list[Tensor]:
        """Return the arrays in the order of the weights file."""
        norm = self.normalise
        if isinstance(norm, nn.BatchNorm2d):
            arrays = [norm.bias, norm.weight, norm.running_mean, norm.running_var, self.convolve.weight]
        else:
            arrays = [self.convolve.bias, self.convolve.weight]
        return [array for array in arrays if array is not None]


class YoloHead(nn.Module):
    def __init__(self, options: Options, width: int, height: int) -> None:
        super().__init__()
        anchors = torch.tensor(integers(options["anchors"])).view(-1, 2)
        self.anchors = anchors[integers(options["mask"])] / torch.tensor([width, height])
        self.scale_x_y = float(options["scale_x_y"])
        self.ignore_threshold = float(options["ignore_thresh"])

    def forward(self, features: Tensor) -> HeadOutput:
        rows, columns = features.shape[2:]
        entries = torch.unflatten(features.permute(0, 2, 3, 1), 3, (len(self.anchors), -1))
        offsets = self.scale_x_y * (entries[..., :2].sigmoid() - 0.5) / torch.tensor([columns, rows])
        centres = cell_centres(rows, columns)[:, :, None] + offsets
        sizes = entries[..., 2:4].exp() * self.anchors
        return HeadOutput(self, torch.cat([centres, sizes], dim=-1), entries[..., 4:])


def cell_centres(rows: int, columns: int) -> Tensor:
    across, down = (torch.arange(columns) + 0.5) / columns, (torch.arange(rows) + 0.5) / rows
    return torch.stack(torch.meshgrid(across, down, indexing="xy"), dim=-1)


class Network(nn.Module):
    """The part of Darknet that shapes.cfg uses."""

    def __init__(self, cfg: Path) -> None:
        super().__init__()
        (_, net), *self.sections = read_cfg(cfg)
        self.width, self.height = int(net["width"]), int(net["height"])
        self.layers = nn.ModuleList()
        # While a layer is being added, Darknet's relative references are Python's negative indices.
        channel_counts: list[int] = []
        channels = int(net["channels"])
        for kind, options in self.sections:
            layer: nn.Module = nn.Identity()
            if kind == "convolutional":
                layer, channels = Convolution(channels, options), int(options["filters"])
            elif kind == "route":
                channels = sum(channel_counts[source] for source in integers(options["layers"]))
                channels //= int(options.get("groups", 1))
            elif kind == "maxpool":
                layer = nn.MaxPool2d(int(options["size"]), int(options["stride"]), ceil_mode=True)
            elif kind == "upsample":
                layer = nn.Upsample(scale_factor=int(options["stride"]))
            elif kind == "yolo":
                layer = YoloHead(options, self.width, self.height)
                # Nearly every cell is empty; starting there spares the first steps a huge loss.
                biases = self.convolutions()[-1].stored_arrays()[0]
                biases.detach().view(len(layer.anchors), -1)[:, 4] = -4.5
            elif kind != "shortcut":
                raise ValueError(f"{cfg}: this script cannot train a [{kind}] layer")
            self.layers.append(layer)
            channel_counts.append(channels)

    def forward(self, pictures: Tensor) -> list[HeadOutput]:
        features = pictures.contiguous(memory_format=torch.channels_last)
        outputs: list[Tensor] = []
        heads: list[HeadOutput] = []
        for (kind, options), layer in zip(self.sections, self.layers, strict=True):
            if kind == "route":
                groups, group_id = int(options.get("groups", 1)), int(options.get("group_id", 0))
                slices = [outputs[source].chunk(groups, dim=1)[group_id] for source in integers(options["layers"])]
                features = torch.cat(slices, dim=1)
            elif kind == "shortcut":
                features = features + outputs[int(options["from"])]
            elif kind == "yolo":
                heads.append(layer(features))
            else:
                features = layer(features)
            outputs.append(features)
        return heads

    def convolutions(self) -> list[Convolution]:
        return [layer for layer in self.layers if isinstance(layer, Convolution)]

    def stored_arrays(self) -> Iterator[Tensor]:
        for convolution in self.convolutions():
            yield from convolution.stored_arrays()

    def stretch(self, picture: Image.Image) -> Tensor:
        """Resize as Darknet does, to [3, height, width] with values from 0 to 1."""
        pixels = torch.from_numpy(np.array(picture)).permute(2, 0, 1)[None].float()
        return functional.interpolate(pixels, (self.height, self.width), mode="bilinear", align_corners=True)[0] / 255


WEIGHTS_HEADER = struct.Struct("<iiiQ")


def write_weights(network: Network, path: Path, pictures_seen: int) -> None:
    arrays = (array.detach().numpy().astype("<f4").tobytes(order="C") for array in network.stored_arrays())
    path.write_bytes(WEIGHTS_HEADER.pack(0, 2, 5, pictures_seen) + b"".join(arrays))


def read_weights(network: Network, path: Path) -> None:
    values = torch.from_numpy(np.fromfile(path, dtype="<f4", offset=WEIGHTS_HEADER.size))
    arrays = list(network.stored_arrays())
    for array, stored in zip(arrays, torch.split(values, [array.numel() for array in arrays]), strict=True):
        array.detach().copy_(stored.view(array.shape))


def compare_boxes(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Return the IoU, and the squared distance of the centres over the squared diagonal of the enclosing box."""
    first_low, first_high = first[..., :2] - first[..., 2:] / 2, first[..., :2] + first[..., 2:] / 2
    second_low, second_high = second[..., :2] - second[..., 2:] / 2, second[..., :2] + second[..., 2:] / 2
    shared = (first_high.minimum(second_high) - first_low.maximum(second_low)).clamp(min=0)
    intersection = shared[..., 0] * shared[..., 1]
    union = first[..., 2] * first[..., 3] + second[..., 2] * second[..., 3] - intersection
    diagonal = (first_high.maximum(second_high) - first_low.minimum(second_low)).square().sum(-1)
    return intersection / union, (first[..., :2] - second[..., :2]).square().sum(-1) / diagonal


def head_loss(output: HeadOutput, labels: Tensor) -> Tensor:
    """Score one head against labels of shape [picture, shape, 5], whose padding rows have class -1."""
    head, boxes, logits = output
    batch_size, rows, columns = boxes.shape[:3]
    # Shapes barely overlap, so each cell need only consider the nearest one.
    offsets = labels[:, None, None, :, 1:3] - cell_centres(rows, columns)[:, :, None]
    distances = (offsets * torch.tensor([columns, rows])).abs().amax(-1)
    distance, nearest = distances.masked_fill(labels[:, None, None, :, 0] < 0, torch.inf).min(-1)
    truth = labels[torch.arange(batch_size)[:, None, None], nearest][:, :, :, None].expand(*boxes.shape[:4], 5)

    # scale_x_y lets a cell reach a little way into its neighbours.
    is_in_reach = distance[..., None] < 0.47 * head.scale_x_y
    is_positive = is_in_reach & ((truth[..., 3:] / head.anchors).log().abs().amax(-1) < np.log(MAX_ANCHOR_RATIO))
    # Good boxes just out of reach go unpunished, as the border between the two is too fine to learn.
    has_good_box = compare_boxes(boxes.detach(), truth[..., 1:])[0] > head.ignore_threshold
    is_close = has_good_box & (distance[..., None] < 0.6 * head.scale_x_y)
    objectness_loss = functional.binary_cross_entropy_with_logits(
        logits[..., 0], is_positive.float(), weight=(is_positive | ~is_close).float(), reduction="sum"
    )

    # Close boxes are free to fire, so they must learn the right box and class as well.
    may_fire = is_positive | is_close
    targets = truth[may_fire]
    iou, centre_penalty = compare_boxes(boxes[may_fire], targets[:, 1:])
    classes = functional.one_hot(targets[:, 0].long(), len(CLASS_NAMES)).float()
    class_loss = functional.binary_cross_entropy_with_logits(logits[may_fire][:, 1:], classes, reduction="sum")
    return (objectness_loss + 0.5 * class_loss + 3 * (1 - iou + centre_penalty).sum()) / batch_size


def draw_training_set(network: Network, count: int) -> tuple[Tensor, Tensor]:
    """Return stretched pictures as bytes, and their padded labels."""
    rng = np.random.default_rng(TRAINING_SEED)
    pictures = torch.empty(count, 3, network.height, network.width, dtype=torch.uint8)
    labels = []
    for index in range(count):
        picture, scene_labels = draw_scene(rng)
        pictures[index] = (255 * network.stretch(picture)).round()
        labels.append(torch.tensor(scene_labels))
    return pictures, nn.utils.rnn.pad_sequence(labels, batch_first=True, padding_value=-1)


def augment(pictures: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Mirror, recolour and add noise, which is far cheaper than drawing new pictures."""
    labels = labels.clone()
    for picture_axis, label_column in ((3, 1), (2, 2)):
        if torch.rand(()) < 0.5:
            pictures = pictures.flip(picture_axis)
            labels[..., label_column] = 1 - labels[..., label_column]
    gains = torch.empty(len(pictures), 3, 1, 1).uniform_(0.75, 1.1) / 255
    noise = torch.randn(pictures.shape[1:]) * 0.03 * torch.rand(()) ** 2
    return (pictures[:, torch.randperm(3)] * gains).add_(noise).clamp_(0, 1), labels


def train(network: Network, picture_count: int, steps: int) -> None:
    pictures, labels = draw_training_set(network, picture_count)
    kernels = [parameter for parameter in network.parameters() if parameter.ndim > 1]
    others = [parameter for parameter in network.parameters() if parameter.ndim == 1]
    optimiser = torch.optim.AdamW(kernels, weight_decay=0.05)
    optimiser.add_param_group({"params": others, "weight_decay": 0})
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, PEAK_LEARNING_RATE, total_steps=steps, pct_start=0.1)
    network.train()
    started, recent_losses = time.monotonic(), []
    for step in range(1, steps + 1):
        chosen = torch.randint(picture_count, (BATCH_SIZE,))
        batch, batch_labels = augment(pictures[chosen], labels[chosen])
        loss = torch.stack([head_loss(output, batch_labels) for output in network(batch)]).sum()
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(network.parameters(), 100)
        optimiser.step()
        schedule.step()
        recent_losses.append(loss.item())
        if step % 250 == 0 or step == steps:
            elapsed = time.monotonic() - started
            print(f"step {step}/{steps}: loss {np.mean(recent_losses):.2f}, {elapsed:.0f} s", flush=True)
            recent_losses.clear()


@torch.no_grad()
def detect(network: Network, picture: Image.Image) -> Iterator[tuple[int, float, Tensor]]:
    """Yield the class, score and box of what survives Darknet's greedynms, best first within each class."""
    outputs = network(network.stretch(picture)[None])
    boxes = torch.cat([output.boxes.flatten(0, 3) for output in outputs])
    chances = torch.cat([output.logits.flatten(0, 3) for output in outputs]).sigmoid()
    for class_id, scores in enumerate((chances[:, :1] * chances[:, 1:]).T):
        remaining = scores.argsort(descending=True)[: int((scores > SCORE_THRESHOLD).sum())]
        while len(remaining):
            best, remaining = remaining[0], remaining[1:]
            yield class_id, float(scores[best]), boxes[best]
            iou, centre_penalty = compare_boxes(boxes[best], boxes[remaining])
            remaining = remaining[iou - centre_penalty**0.6 <= NMS_THRESHOLD]


def average_precision(outcomes: list[tuple[float, bool]], shape_count: int) -> float:
    """Return the area under the whole precision envelope, from (score, is a hit) pairs."""
    hits = np.array([is_hit for _, is_hit in sorted(outcomes, key=lambda outcome: -outcome[0])], dtype=bool)
    precision = hits.cumsum() / np.arange(1, len(hits) + 1)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    return float(envelope[hits].sum() / shape_count)


def evaluate(network: Network, picture_count: int) -> None:
    network.eval()
    outcomes: list[list[tuple[float, bool]]] = [[] for _ in CLASS_NAMES]
    shape_counts = np.zeros(len(CLASS_NAMES), dtype=int)
    with tempfile.TemporaryDirectory() as folder:
        for path in write_dataset(folder, picture_count, EVALUATION_SEED):
            labels = torch.from_numpy(np.loadtxt(path.with_suffix(".txt"), dtype=np.float32, ndmin=2))
            shape_counts += np.bincount(labels[:, 0].long(), minlength=len(CLASS_NAMES))
            is_unclaimed = torch.ones(len(labels), dtype=torch.bool)
            with Image.open(path) as picture:
                for class_id, score, box in detect(network, picture):
                    overlaps = compare_boxes(box, labels[:, 1:])[0] * (is_unclaimed & (labels[:, 0] == class_id))
                    is_hit = bool(overlaps.max() > 0.5)
                    is_unclaimed[overlaps.argmax()] &= not is_hit
                    outcomes[class_id].append((score, is_hit))

    precisions = [average_precision(*pair) for pair in zip(outcomes, shape_counts, strict=True)]
    for name, precision in zip(CLASS_NAMES, precisions, strict=True):
        print(f"AP@0.5 of {name}: {precision:.4f}")
    print(f"mAP@0.5: {np.mean(precisions):.4f} on {picture_count} pictures with {shape_counts.sum()} shapes")
    hit_scores = [score for class_outcomes in outcomes for score, is_hit in class_outcomes if is_hit]
    if hit_scores:
        print(f"Scores of hits: median {np.median(hit_scores):.3f}, 5th percentile {np.percentile(hit_scores, 5):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--weights", type=Path, default=MODELS / "shapes.weights", help="the weights file")
    parser.add_argument("--steps", type=int, default=2500, help="training steps; 0 only measures the weights file")
    parser.add_argument("--pictures", type=int, default=5000, help="number of pictures to train on")
    parser.add_argument("--threads", type=int, default=1, help="number of CPU threads")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(TRAINING_SEED)

    if arguments.steps:
        network = Network(MODELS / "shapes.cfg")
        train(network, arguments.pictures, arguments.steps)
        write_weights(network, arguments.weights, arguments.steps * BATCH_SIZE)
    # A fresh network, so that the figures are those of the file.
    stored_network = Network(MODELS / "shapes.cfg")
    read_weights(stored_network, arguments.weights)
    evaluate(stored_network, picture_count=500)


if __name__ == "__main__":
    main()
