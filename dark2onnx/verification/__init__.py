"""Runs a model and the oracle on the same inputs, and compares them."""
