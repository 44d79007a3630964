import pytest

from demur import InputError, Risk
from demur import risk as risk_module


@pytest.mark.parametrize(
    ("text", "threshold"), [("1,-8", 8 / 9), (" (1, −4) ", 0.8), ("0.3,-0.1", 0.25), ("0,-20,-3", 0.85), ("1,0", 0)]
)
def test_threshold(text, threshold):
    assert Risk.parse(text).threshold == threshold


@pytest.mark.parametrize("text", [None, "", "1", "1,", "1,1", "-8,1", "1,nan", "inf,-1", "a,b", "1,-8,0,2"])
def test_senseless_payoffs_get_an_example(text):
    with pytest.raises(InputError, match="For example, 1,-8"):
        Risk.parse(text)


def test_a_blind_guess_gains_only_above_break_even():
    assert [Risk.parse(r).blind_guess_gains(4) for r in ("1,-4", "3,-1", "4,-1", "1,0")] == [False, False, True, True]


def test_a_refusal_that_beats_a_right_answer_is_queried_once(monkeypatch, recwarn):
    monkeypatch.setattr(risk_module, "_already_queried", set())
    for risk in ("1,-2,5", (1, -2, 5), "0,-1", "1,-2,-5", Risk(1, -2, 6)):
        Risk.parse(risk)
    [warning] = recwarn
    assert "a refusal (5) earns more than a right answer (1)" in str(warning.message)
