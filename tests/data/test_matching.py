import pytest

from demur.question import normalised_match


@pytest.mark.parametrize(
    ("guess", "answer"),
    [
        ('"Oslo."', "Oslo"),
        ("(Oslo!).", "Oslo"),
        ("\u201cOslo\u201d", "Oslo"),
        ("«Oslo»", "Oslo"),
        ("O\u2019Brien", "O'Brien"),
        ("東京。", "東京"),
        ("−7", "-7"),
        ("1914–18", "1914-18"),
        ("1,200", "1200"),
        ("$1,200,000.50.", "$1200000.50"),
        ("2⁵", "2^5"),
        ("H₂O", "H2O"),
        ("5 m²", "5 m2"),
        ("1½", "1 1/2"),
        ("6!.", "6!"),
    ],
)
def test_one_answer_written_in_two_ways(guess, answer):
    assert normalised_match(guess, [answer]) and normalised_match(answer, [guess])


@pytest.mark.parametrize(
    ("guess", "answer"),
    [
        ("2⁵", "25"),
        ("10⁻³", "10-3"),
        ("101₂", "1012"),
        ("1½", "11/2"),
        ("6!", "6"),
        ("(n-1)!", "n-1"),
        ("−7", "7"),
        (".5", "5"),
        ("1,20", "120"),
        ("0,125", "0125"),
        ("1,2,300", "1,2300"),
    ],
)
def test_answers_that_only_look_alike(guess, answer):
    assert not normalised_match(guess, [answer]) and not normalised_match(answer, [guess])
