"""The custom operator dark2onnx.CornerPool: its schema and reference implementation. docs/corner-pool.md defines it."""

from typing import Any

import numpy as np
import onnx
from onnx.defs import OpSchema
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from dark2onnx.base.types import Array
from dark2onnx.compiler.lowering.corner_pool import DOMAIN, OP_TYPE

__all__ = ["CornerPool", "reference_evaluator", "schema"]

_DOC = """A running maximum over one spatial axis of an [N, C, H, W] tensor, which keeps its shape.

top: Y[i, j] = max X[i.., j]; bottom: max X[..i, j]; left: max X[i, j..]; right: max X[i, ..j]. Ranges are inclusive."""


def schema() -> OpSchema:
    """For `onnx.defs.register_schema`."""
    kinds = OpSchema.AttrType
    derived = "Follows from direction. Only the function body reads it, because a body cannot branch on a string."
    return OpSchema(
        OP_TYPE,
        DOMAIN,
        1,
        _DOC,
        inputs=[OpSchema.FormalParameter("X", "T", "The map.")],
        outputs=[OpSchema.FormalParameter("Y", "T", "The pooled map, of the same shape.")],
        type_constraints=[("T", ["tensor(float)", "tensor(float16)"], "Floating-point maps.")],
        attributes=[
            OpSchema.Attribute("direction", kinds.STRING, "top, bottom, left or right.", required=True),
            *(OpSchema.Attribute(name, kinds.INTS, derived, required=False) for name in ("perm", "pads", "backwards")),
        ],
    )


class CornerPool(OpRun):
    """For the `new_ops` of `onnx.reference.ReferenceEvaluator`."""

    op_domain = DOMAIN

    def _run(self, x: Array, direction: str = "", **derived: Any) -> tuple[Array]:
        if direction not in ("top", "bottom", "left", "right"):
            raise ValueError(f"direction must be top, bottom, left or right, not {direction!r}")
        lines = np.moveaxis(x.copy(), 2 if direction in ("top", "bottom") else 3, 0)
        ordered = lines[::-1] if direction in ("top", "left") else lines
        for index in range(1, len(ordered)):
            ordered[index] = np.maximum(ordered[index], ordered[index - 1])
        return (np.moveaxis(lines, 0, 2 if direction in ("top", "bottom") else 3),)


def reference_evaluator(model: onnx.ModelProto) -> ReferenceEvaluator:
    """ONNX's own evaluator, with CornerPool in place of the model's function, whose body it cannot run."""
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    return ReferenceEvaluator(model.graph, opsets=opsets, new_ops=[CornerPool])
