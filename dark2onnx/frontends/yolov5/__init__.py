"""YOLOv5, and YOLOv3 as Ultralytics pickles it: from a .pt file, a state dict or a .wts file."""
