"""Turn the parallel pools of an SPP block into a chain: a 9×9 maximum is a 5×5 maximum of a 5×5 maximum."""

from itertools import pairwise

import onnx_graphsurgeon as gs

from dark2onnx.compiler.surgery import nodes_of


def chain_pools(graph: gs.Graph) -> int:
    siblings: dict[str, dict[int, gs.Node]] = {}
    for node in nodes_of(graph, "MaxPool"):
        size = node.attrs["kernel_shape"][0]
        geometry = [tuple(node.attrs.get(key, (1, 1))) for key in ("kernel_shape", "strides", "pads", "dilations")]
        if size % 2 and geometry == [(size, size), (1, 1), (size // 2,) * 4, (1, 1)]:
            siblings.setdefault(node.inputs[0].name, {})[size] = node
    count = 0
    for pools in siblings.values():
        for smaller, larger in pairwise(sorted(pools)):
            step = larger - smaller + 1
            pools[larger].inputs[0] = pools[smaller].outputs[0]
            pools[larger].attrs.update(kernel_shape=(step, step), pads=(step // 2,) * 4)
            count += 1
    return count
