"""The only importer of onnxruntime: providers, sessions and timing."""
