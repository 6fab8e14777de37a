"""The `convert` line that gives a right file with the inputs and outputs of another converter's."""

import numpy as np
import onnx

from dark2onnx.base import shell
from dark2onnx.base.errors import OptionError
from dark2onnx.base.spelling import flags_for
from dark2onnx.foreign.graph import opset_of
from dark2onnx.foreign.inputs import ForeignInput
from dark2onnx.ir.network import Network
from dark2onnx.model.plan import BuildPlan
from dark2onnx.model.precisions import PrecisionName
from dark2onnx.model.signature import check_options, output_names
from dark2onnx.model.tensors import inputs_of, outputs_of
from dark2onnx.verification.audit.outputs import BoxMatch, Match

SOURCE = "SOURCE"  # stands for the source's files, of which a Network does not keep the paths
_LOWEST_OPSET = 11


def remedy(
    model: onnx.ModelProto, network: Network, fed: ForeignInput, match: Match, precision: PrecisionName
) -> str | None:
    """None where `convert` cannot write that layout or that input."""
    layout = match.reading.layout if isinstance(match, BoxMatch) else match.layout
    name = layout.ours if layout else "default"
    is_bytes = fed.tensor.dtype == np.uint8
    takes_same_input = fed.has_batch_axis and fed.channels_last == is_bytes == (fed.white != 1)
    if name is None or not takes_same_input or (isinstance(match, BoxMatch) and not match.reading.has_batch_axis):
        return None
    plan = BuildPlan(layout=name)
    try:
        check_options(network, plan)
    except OptionError:
        return None
    roles = list(output_names(network, plan))
    in_file_order = [value.name for value in model.graph.output if value.name in match.names]
    names = in_file_order if match.names == roles else match.names
    opset = max(opset_of(model), _LOWEST_OPSET)  # whatever runs the file may know no later one
    options = {
        "layout": name if name != "default" else None,
        "size": "dynamic" if None in fed.sides else network.size,
        "batch": None if fed.batch == 1 else fed.batch or "dynamic",
        "input": "uint8" if is_bytes else None,
        "input_name": fed.tensor.name if fed.tensor.name != plan.input_name else None,
        "output_names": tuple(names) if names != roles else None,
        "precision": precision if precision != plan.precision else None,
        "opset": opset if opset < plan.opset else None,
    }
    given = {option: value for option, value in options.items() if value is not None}
    return shell.join(["dark2onnx", "convert", SOURCE, *flags_for(given)])


def remedy_notes(model: onnx.ModelProto, match: Match) -> list[str]:
    """What a program must know before it is given that file in place of this one."""
    notes = []
    if any(tensor.dtype == np.float16 for tensor in (*inputs_of(model), *outputs_of(model))):
        notes.append("the convert line's file has float32 for this model's float16 inputs and outputs")
    in_file_order = [value.name for value in model.graph.output]
    # Only the layout's own names can be put in another order.
    has_own_names = isinstance(match, BoxMatch) and match.names == list(match.reading.names)
    if match.names != in_file_order and not (has_own_names and len(match.names) == len(in_file_order)):
        notes.append(f"the convert line's file gives {', '.join(match.names)}, in that order, so read them by name")
    return notes
