"""Signals of confidence, one a file. A file in this folder that registers its class is all that a new one needs."""

from demur.released import moved_names

__getattr__ = moved_names(__name__)
