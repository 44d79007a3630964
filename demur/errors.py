"""Errors meant for people: each names its cause and, where there is one, the remedy."""


class DemurError(Exception):
    """The command line prints these as one message, with no traceback."""


class InputError(DemurError, ValueError):
    """A payoff, file, flag or question that cannot be used as given."""


class ModelError(DemurError):
    """The model cannot be used, so going on would only waste time or money."""


class SetupError(ModelError):
    """A wrong key, model name or address."""


class OutOfCalls(DemurError):
    """The next call would pass the cap set with `--max-calls`."""


class OutOfMoney(OutOfCalls):
    """The next call could pass the cap set with `--max-cost`."""
