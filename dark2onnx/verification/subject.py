"""A model beside the network that it should compute: what every check starts from."""

from collections.abc import Callable, Collection

import onnx

from dark2onnx.base.types import Array
from dark2onnx.ir.network import INPUT, Network
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.layouts import Arrays
from dark2onnx.model.readable import with_every_cell
from dark2onnx.oracle import layouts
from dark2onnx.oracle.resizing import Placement
from dark2onnx.runtime.session import Session
from dark2onnx.verification import comparison, layers


class Subject:
    """`tensors` names the model's tensor for each value of the network that it still has."""

    def __init__(
        self, model: onnx.ModelProto, info: ModelInfo, network: Network, open_session: Callable[..., Session]
    ) -> None:
        self.model = with_every_cell(model)
        self.info = info
        self.network = network
        self.open_session = open_session
        self.tensors = layers.tensors_by_value(model, network, info)
        self.decisive = layers.decisive_values(network, info) & self.tensors.keys()
        self.box_roles = info.layout.by_role(len(info.heads)).keys() & info.outputs.keys()

    def exposing(self, values: Collection[str]) -> Session:
        names = {self.tensors[value] for value in values} - set(self.info.outputs.values())
        return self.open_session(self.model, expose=sorted(names))

    def value_in(self, results: Arrays, value: str, shape: tuple[int, ...]) -> Array:
        return layers.as_value(results[self.tensors[value]], self.tensors[value], shape)

    def oracle_inputs(self, feed: Arrays) -> tuple[dict[str, Array], Placement | None]:
        """The feed as the oracle takes it, and where the pictures lie if the outputs are in their pixels."""
        plan = self.info.plan
        images, placement = layouts.network_input(self.network, plan, feed[plan.input_name])
        inputs = {INPUT: images} | {name: feed[name] for name in self.network.states}
        return inputs, placement if self.info.boxes_in_picture else None

    def layer_error(self, got: Array, want: Array) -> float:
        measure = comparison.rms_error if self.info.plan.number_format.is_reduced else comparison.layer_error
        return measure(got, want)

    def value_error(self, value: str, got: Array, want: Array, images: Array) -> float:
        if value == self.network.output and self.network.output_kind == "candidates":
            return comparison.candidates_error(got, want, (images.shape[-1], images.shape[-2]))
        return self.layer_error(got, want)

    def expected_outputs(self, values: Arrays, placement: Placement | None) -> dict[str, Array]:
        return layouts.model_outputs(self.network, self.info.plan, values, placement)

    def output_errors(
        self, got: Arrays, want: Arrays, frame: tuple[int, int], roles: Collection[str]
    ) -> dict[str, float]:
        """By the outputs' names. `got` is by name, and `want` by role."""
        errors = comparison.output_errors(
            {role: got[self.info.outputs[role]] for role in roles}, want, self.info, frame
        )
        return {self.info.outputs[role]: error for role, error in errors.items()}
