"""The tables of signals that the registry replaced."""

from demur.programs.signals.registry import registered

SIGNAL_CALLS = {name: signal.calls for name, signal in registered().items()}
PLAIN = tuple(name for name, signal in registered().items() if signal.stands_alone)
