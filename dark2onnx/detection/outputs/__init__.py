"""The files that `detect` writes."""
