"""What PyTorch saves, read without PyTorch: checkpoints, state dicts and .wts files."""
