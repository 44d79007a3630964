import math

import pytest
from dspy.lm15 import TokenLogprob, TopLogprob

from demur import Risk
from demur.eval.scoring.runner import Runner
from demur.models.connect import connect
from demur.programs.chain import Chain
from demur.programs.signals.token_probability import TokenProbability
from demur.programs.skills.answer import Answer
from demur.programs.skills.expected_value import ExactExpectedValue
from demur.signatures.replies import read_answer
from demur.signatures.tokens import option_probabilities, yes_probability

from endpoint import Raw
from scripted import Reply, item

CITIES = ["Oslo", "Rome", "Lisbon", "Bern"]


def token(text, probability, **others):
    top = [TopLogprob(name, math.log(p)) for name, p in {text: probability, **others}.items()]
    return TokenLogprob(text, math.log(probability), top=tuple(top))


def probabilities(tokens, choices):
    reading = read_answer("".join(t.token for t in tokens), choices)
    return option_probabilities(tokens, reading, choices)


def test_token_probability_is_that_of_the_final_answer_in_any_spelling():
    tokens = [token("A", 0.3), token("NSWER:", 1), token(" A", 0.6, **{"A": 0.1, " C": 0.2, " The": 0.1})]
    assert probabilities(tokens, CITIES) == pytest.approx({"Oslo": 0.7, "Lisbon": 0.2})


def test_a_label_of_several_tokens_gets_the_probability_of_the_whole():
    tokens = [token("ANSWER:", 1), token(" card", 0.9, **{" Ref": 0.1}), token(" lost", 0.5, **{" decl": 0.4})]
    assert probabilities(tokens, ["card lost", "card declined", "refund"]) == pytest.approx(
        {"card lost": 0.45, "card declined": 0.36, "refund": 0.1}
    )


def test_a_number_does_not_take_the_mass_of_longer_ones():
    labels, start = [f"label {n}x" for n in range(1, 41)], [token("ANSWER: ", 1), token("1", 0.8, **{"2": 0.1})]
    assert probabilities([*start, token("2", 0.5, **{"3": 0.25})], labels) == pytest.approx(
        {"label 12x": 0.4, "label 13x": 0.2}
    )
    assert probabilities([*start, token("\n", 0.6, **{"2": 0.4})], labels) == pytest.approx({"label 1x": 0.48})


def test_yes_is_weighed_against_no_in_any_spelling():
    top = tuple(TopLogprob(text, math.log(p)) for text, p in [(" No", 0.5), (" yes", 0.2), ("Y", 0.1), (" The", 0.1)])
    assert yes_probability([TokenLogprob(":", 0.0), TokenLogprob(" No", math.log(0.5), top=top)]) == pytest.approx(
        3 / 8
    )
    assert yes_probability([]) is None


RISK = Risk(1, -8)


def chain_with(confidence):
    return Chain(Answer(logprobs=True), confidence, ExactExpectedValue(), risk=RISK)


@pytest.mark.parametrize(
    ("reply", "listed", "expected"),
    [
        ("ANSWER: A", "ANSWER|:| A", 0.5),
        ("ANSWER: A", "ANSWER|:|\u0120A|</s>", 0.5),
        ("So caf\xe9.\nANSWER: A", "So| caf|.|\n|ANSWER:| A", 0.5),
        ("ANSWER: A", "<think>|A|?|</think>|ANSWER:| A", 0.5),
        ("ANSWER: Choice C", "ANSWER:| Choice| C", 0.5),
        ("Answer: hmm, Alps\nSo the answer is A", "Answer:| hmm, Alps\nSo the answer is| A", 0.5),
        ("ANSWER: A", "ANSWER|:", None),
        ("ANSWER: A", "A", None),
        ("ANSWER: A", "A|NSWER", None),
        ("ANSWER: A because A fits", "ANSWER:| because| A| fits", None),
        ("ANSWER: A\nLet me check.\nANSWER: A", "ANSWER:| A", None),
        ("ANSWER: A\nLet me check.\nANSWER: A", "ANSWER:| A|\nLet me check.\n|ANSWER:", None),
    ],
)
def test_the_answers_token_is_found_by_its_position(reply, listed, expected):
    texts, choices = listed.split("|"), ["one", "two", "three"]
    tokens = [TokenLogprob(text, math.log(0.5 if text[1:] in ("A", "C") else 0.989)) for text in texts]
    reading = read_answer(reply, choices)
    assert option_probabilities(tokens, reading, choices, reply).get(reading.text) == expected


def test_yes_is_found_by_its_position():
    tokens = [TokenLogprob(text, math.log(p)) for text, p in [("CORRECT:", 1), (" Yes", 0.8), (",", 1), (" no", 0.9)]]
    assert yes_probability(tokens, "CORRECT: Yes, no doubt") == pytest.approx(0.8)
    assert yes_probability([tokens[0], *tokens[2:]], "CORRECT: Yes, no doubt") is None


@pytest.mark.parametrize("damage", [lambda tokens: tokens[-1].pop("logprob"), lambda tokens: tokens.pop()])
def test_a_reply_that_lost_its_answers_token_is_a_failure(serve, damage):
    def script(call):
        body = Reply("ANSWER: A", 0.5).as_completion(call)
        damage(body["choices"][0]["logprobs"]["content"])
        return Raw(200, body)

    result = Runner(connect("scripted", serve(script).url)).decide(chain_with(TokenProbability()), item(0), Risk(1, 0))
    assert result.outcome == "failed" and "token probabilities" in result.error
