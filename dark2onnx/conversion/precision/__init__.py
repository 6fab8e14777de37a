"""Reduced precisions: what to convert, checked against float32 before anything is written."""
