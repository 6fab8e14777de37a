"""Files that other converters wrote: how to feed them, and how to read their outputs."""
