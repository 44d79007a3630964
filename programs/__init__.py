"""The DSPy modules: three skills, the chain, the baselines, saving and loading."""

from demur.released import moved_names

__getattr__ = moved_names(__name__)
