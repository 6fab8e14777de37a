"""Running models: providers, sessions and timing. Nothing else imports ONNX Runtime or OpenVINO."""
