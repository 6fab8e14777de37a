"""YOLOv5 networks from tensorrtx .wts files."""
