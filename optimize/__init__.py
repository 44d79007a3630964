"""The compiler: demonstrations, calibrators and the search among them."""

from demur.released import moved_names

__getattr__ = moved_names(__name__)
