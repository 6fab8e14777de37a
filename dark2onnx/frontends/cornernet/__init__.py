"""CornerNet, CornerNet-Squeeze and CornerNet-Saccade from PyTorch state dicts."""
