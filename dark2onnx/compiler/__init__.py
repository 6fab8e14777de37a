"""From the IR to an ONNX graph: lowering, then passes."""
