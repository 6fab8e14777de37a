"""What the providers for NVIDIA GPUs share."""
