"""The network as general operations. Imports NumPy only."""
