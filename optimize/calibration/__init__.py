"""Fit a chain's numbers: its weights, its curve and its caps. `demur.programs` applies them."""

from demur.released import moved_names

__getattr__ = moved_names(__name__)
