"""Folds for scoring a row by numbers that were fitted without it."""

from collections.abc import Sequence

FOLDS = 5


def fold_numbers(groups: Sequence[str]) -> list[int]:
    """Rows of one group share a fold."""
    order = {group: index for index, group in enumerate(dict.fromkeys(groups))}
    return [order[group] % FOLDS for group in groups]
