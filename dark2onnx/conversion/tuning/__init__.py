"""Choosing a provider, rewrites and a precision by timing them on this machine."""
