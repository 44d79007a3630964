"""A confidence as people write it."""

import math
from decimal import Decimal
from typing import Literal

ROUNDING = 1e-3  # how far past 0 or 1 a sum of half-precision probabilities can land
DIGITS = 12  # to which a policy of format 1 rounds a confidence

# How a policy reads a bare number. "either" is for a log in percentages, where a fraction cannot be mistaken for one.
Scale = Literal["fractions", "percentages", "either"]


def from_percent(number: float) -> float:
    """By moving the decimal point, so that 97.3 gives the very float that 0.973 does."""
    return float(Decimal(repr(float(number))).scaleb(-2))


def read_number(value: object) -> tuple[float, bool]:
    """The number, or NaN; and whether it had a percent sign, in which case it is already divided by 100."""
    text = str(value).strip().lstrip("'").replace("−", "-").replace(",", ".")
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        return math.nan, False
    return (from_percent(number), True) if text.endswith("%") else (number, False)
