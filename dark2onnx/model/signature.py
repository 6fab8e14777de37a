"""Which outputs a network has under a plan, and what they are called.

An output's *role* is its default name. `--output-names` can give it another.
"""

from dark2onnx.base.errors import OptionError
from dark2onnx.base.spelling import named
from dark2onnx.ir.network import Network
from dark2onnx.model.factors import score_factors
from dark2onnx.model.layouts import TRUNCATED, Layout, find_layout
from dark2onnx.model.plan import BuildPlan


def layout_of(network: Network, plan: BuildPlan) -> Layout:
    return find_layout(network.output_kind, plan.layout)


def layout_values(network: Network, plan: BuildPlan) -> list[str]:
    """The network's values that the layout's own outputs are made from."""
    layout = layout_of(network, plan)
    if layout.keeps_factors:
        return [value for factors in score_factors(network) for value in factors if value]
    values = [network.output, *network.side_outputs.values()] if layout.outputs else []
    if layout.by_head:
        values += [*network.candidates_by_head(), *(str(head.objectness) for head in network.heads)]
    return values


def check_options(network: Network, plan: BuildPlan) -> None:
    """Refuse a plan that this network cannot be built with."""
    layout = layout_of(network, plan)
    chosen_layout = named("layout", layout.name)
    if network.resize.views == "saccade" and layout.passes_on is None:
        raise OptionError(f"{chosen_layout} has no place for the attention maps that choose this network's crops")
    if layout.by_head and (network.side_outputs or not all(head.objectness for head in network.heads)):
        raise OptionError(f"{chosen_layout} needs [yolo] or [region] heads without a tree")
    if layout.keeps_factors:
        score_factors(network)
    if plan.opset < (lowest := plan.number_format.lowest_opset):
        raise OptionError(
            f"{named('precision', plan.precision)} needs operators that ONNX has from {named('opset', lowest)} on"
        )
    if plan.input != "float" and network.size is None:
        raise OptionError(f"{named('input', plan.input)} is for pictures, and this network has a flat input")
    if plan.input == "picture" and network.dynamic_size:
        raise OptionError(
            f"{named('input', 'picture')} already takes any size and resizes it: "
            f"give {named('size')} as WxH, not dynamic"
        )


def direct_outputs(network: Network, plan: BuildPlan) -> dict[str, str]:
    """The outputs that are plain values of the network, as role and value."""
    passed_on = {
        "result": {"output0": network.output},
        "side_outputs": network.side_outputs,
        "raw_outputs": network.raw_outputs,
        None: {},
    }[layout_of(network, plan).passes_on]
    taps = {f"layer_{index}": network.layer_output(index) for index in plan.tap}
    return {**passed_on, **taps} | {f"{name}_out": value for name, value in network.states.items()}


def output_names(network: Network, plan: BuildPlan) -> dict[str, str]:
    """Role and name of every output, in the model's order."""
    roles = [*layout_of(network, plan).by_role(len(network.heads)), *direct_outputs(network, plan)]
    own = [role for role in roles if not role.startswith(("layer_", "state_", TRUNCATED))]
    given = list(plan.output_names) or own
    if len(given) != len(own):
        raise OptionError(f"{named('output_names')} needs one name for each of {', '.join(own)}, but has {len(given)}")
    # The layout's own names in another order reorder the outputs, so that `confs,boxes` cannot mislabel them.
    names = {name: name for name in given} if set(given) == set(own) else dict(zip(own, given, strict=True))
    if any(name in own and name != role for role, name in names.items()):
        raise OptionError(f"{named('output_names')} would give one of {', '.join(own)} the name of another")
    names |= {role: role for role in roles if role not in own}
    taken = [plan.input_name, *network.states, *names.values()]
    if len(set(taken)) < len(taken):
        raise OptionError(
            f"{named('input_name')} and {named('output_names')} must give every input and output a name of its own"
        )
    return names
