"""Class hierarchies, as YOLO9000 has them."""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from dark2onnx.base.errors import Dark2OnnxError, SourceError
from dark2onnx.base.files import read_lines
from dark2onnx.base.types import Array
from dark2onnx.base.written_paths import find_written_path
from dark2onnx.frontends.darknet.cfg import quote
from dark2onnx.frontends.darknet.context import Context
from dark2onnx.ir import ops
from dark2onnx.ir.builder import Value, concat


@dataclass(frozen=True)
class Tree:
    parents: Array  # −1 for a root

    def softmax(self, x: Value) -> Value:
        """Softmax along axis 0 within each run of siblings. Runs of one length share one operation."""
        runs: dict[int, list[int]] = defaultdict(list)
        for _, siblings in groupby(range(len(self.parents)), key=self.parents.__getitem__):
            members = list(siblings)
            runs[len(members)] += members
        parts = []
        for length, members in runs.items():
            stacked = x.take(np.array(members)).reshape(len(members) // length, length, *x.shape[1:])
            parts.append(stacked.then(ops.Softmax(1)).reshape(len(members), *x.shape[1:]))
        return concat(parts).take(np.argsort(np.concatenate(list(runs.values()))))

    def path_products(self, x: Value) -> Value:
        """Each row times the rows of all its ancestors. Every round doubles the length of path covered."""
        count = len(self.parents)
        ancestors = np.append(np.where(self.parents < 0, count, self.parents), count)
        x = x.extend(count + 1, value=1.0)
        while (ancestors < count).any():
            x = x * x.take(ancestors)
            ancestors = ancestors[ancestors]
        return x.take(range(count))


def read_tree(context: Context, classes: int) -> Tree:
    """The file that `tree=` names. A cfg can name any path, so no message repeats what the file holds."""
    named = context.options.bare_word("tree", "")
    unreadable = SourceError(f"tree={quote(named)} is not a readable tree file. Put it beside the cfg")
    path = find_written_path(named, context.assembly.path)
    if path is None:
        raise unreadable
    try:
        lines = read_lines(path, errors="replace")
    except Dark2OnnxError as error:
        raise unreadable from error
    parents: list[int] = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        entry = re.fullmatch(r"\S+\s+(-1|[0-9]{1,9})", line.strip())
        if not entry or int(entry[1]) >= len(parents):
            raise SourceError(f"line {number} of tree={quote(named)} is not a name and the number of an earlier class")
        parents.append(int(entry[1]))
    ops.require(len(parents) == classes, f"tree={quote(named)} has {len(parents)} classes, but the layer has {classes}")
    return Tree(np.array(parents))
