"""Find the best chain: the candidates, the Optuna study, and DSPy's own optimizers."""

from demur.released import moved_names

__getattr__ = moved_names(__name__)
