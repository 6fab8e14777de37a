"""Errors, limits, files and plain values: what every layer uses."""
