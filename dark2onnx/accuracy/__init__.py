"""The parts of `eval`. detection/evaluation.py puts them together."""
