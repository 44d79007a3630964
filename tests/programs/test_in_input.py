import pytest

from demur.programs.decision import Guess
from demur.programs.signals.in_input import WHOLE, InInput

TEXT = "ACME  Tools Ltd.\nInvoice 20417, 3rd March 2026 (due 2026-04-02, paid 05/APR/26)\n"
TEXT += "Total: EUR 1.234,50; tip 19.00; 2 500 kg"


def reading(value):
    return InInput()(question=TEXT, choices=[], guess=Guess(value)).probability


@pytest.mark.parametrize(
    "value",
    [
        *("acme tools ltd", "ACMETools", "20417", "1234.5", "€1,234.50", "19", "19.0", "2500"),
        *("2026-03-03", "March 3, 2026", "02/04/2026", "4/2/26", "2026-04-05", "5 April 2026"),
    ],
)
def test_a_value_is_found_however_it_is_spelt(value):
    assert reading(value) == WHOLE


@pytest.mark.parametrize(
    "value", ["Apex Tools", "2041", "9.00", "123.45", "1900", "2026-03-04", "2026-02-04", "CME", "?"]
)
def test_another_value_or_part_of_a_word_is_not(value):
    assert reading(value) < WHOLE


def test_the_more_of_it_occurs_the_higher_the_reading():
    assert reading("ACME Tools Inc") > reading("Apex Tools") > reading("Zinc Works")
