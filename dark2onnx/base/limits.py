"""Sizes past which input is refused before anything large is allocated. docs/darknet.md lists them."""

TEXT_FILE_BYTES = 8 << 20
LAYERS = 20_000
OPERATIONS = 200_000
TENSOR_ELEMENTS = 1 << 30
BATCH = 4096
# A protobuf message holds at most this much, and a model is one file.
MODEL_BYTES = (1 << 31) - 1
