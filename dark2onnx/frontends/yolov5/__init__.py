"""YOLOv5 and the YOLOs that grew out of its code, such as YOLOv7: from a .pt file, a state dict or a .wts file."""
