"""Pictures, resizing and boxes, made for speed."""
