"""Finding and decoding still pictures."""
