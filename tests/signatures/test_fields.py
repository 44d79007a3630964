import math

import pytest
from dspy.lm15 import TokenLogprob, TopLogprob

from demur.signatures.fields import field_probabilities


def tokens(head, tail, *value):
    written = [
        TokenLogprob(text, math.log(p), top=tuple(TopLogprob(t, math.log(q)) for t, q in top))
        for text, p, *top in value
    ]
    return [TokenLogprob(head, -1.0), *written, TokenLogprob(tail, -1.0)]


@pytest.mark.parametrize(
    ("head", "tail"),
    [
        ("<reasoning>Not <answer>Rome</answer></reasoning>\n<answer>\n", "\n</answer>"),
        ("[[ ## reasoning ## ]]\nSee [[ ## answer ## ]] Rome\n\n[[ ## answer ## ]]\n", "\n\n[[ ## completed ## ]]"),
        (
            '```json\n{"notes": {"answer": "Rome"}, "why": "\\"answer\\": ü", "answer": "',
            '", "more": {"answer": 1}}\n```',
        ),
        ('<tool_calls>{"tool_calls": [{"name": "submit", "args": {"answer": "', '"}}]}</tool_calls>'),
    ],
)
def test_the_fields_own_tokens_count_and_no_others(head, tail):
    found = field_probabilities(tokens(head, tail, ("Os", 0.8), ("lo", 0.5)), "answer", "Oslo")
    assert found == {"Oslo": pytest.approx(0.4)}


def test_a_list_that_has_lost_tokens_or_the_field_gives_nothing():
    assert field_probabilities(tokens("<answer>", "</answer>", ("Os", 0.8)), "answer", "Oslo") == {}
    assert field_probabilities(tokens("<city>", "</city>", ("Oslo", 0.8)), "answer", "Oslo") == {}


def test_labels_get_their_rivals_and_a_prefix_does_not_take_a_longer_labels_share():
    listed = tokens("<answer>", "answer>", ("card", 0.8, ("loan", 0.1)), ("</", 0.6, (" lost", 0.25), ("\n", 0.15)))
    found = field_probabilities(listed, "answer", "card", ["card", "card lost", "loan"])
    assert found == pytest.approx({"card": 0.6, "card lost": 0.2, "loan": 0.1})
