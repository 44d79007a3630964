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
from demur.signatures.tokens import option_probabilities, spelt, yes_probability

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
    assert probabilities([*start, token("\n", 0.6, **{"2": 0.4})], labels) == pytest.approx(
        {"label 1x": 0.48, "label 12x": 0.32}
    )


def test_a_shorter_number_is_a_rival_too():
    labels, start = [f"label {n}x" for n in range(1, 41)], token("ANSWER: ", 1)
    by_digit = [start, token("1", 1), token("2", 0.5, **{"\n": 0.3, "<|im_end|>": 0.1})]
    assert probabilities(by_digit, labels) == pytest.approx({"label 12x": 0.5, "label 1x": 0.4})
    whole = [start, token("12", 0.6, **{"2": 0.3})]
    assert probabilities(whole, labels) == pytest.approx({"label 12x": 0.6, "label 2x": 0.3})


def test_a_label_that_begins_another_shares_nothing_with_it():
    labels, start = ["card", "card lost", "refund"], [token("ANSWER:", 1), token(" card", 0.8)]
    assert probabilities([*start, token("\n", 0.7, **{" lost": 0.3})], labels) == pytest.approx(
        {"card": 0.56, "card lost": 0.24}
    )
    assert probabilities([*start, token(" lost", 0.7, **{"\n": 0.3})], labels) == pytest.approx(
        {"card": 0.24, "card lost": 0.56}
    )


def escaped(piece):
    return piece.decode(errors="backslashreplace")


def listed(spell, labels, cut):
    """The answer and its rival share their first `cut` bytes, which end inside a character, and then part."""
    answer, rival = (f" {label}".encode() for label in labels)
    steps = [[(b"ANSWER:", 1)], [(answer[:cut], 0.9)], [(answer[cut:], 0.6), (rival[cut:], 0.3)]]
    tops = [[TopLogprob(spell(piece)[0], math.log(p), spell(piece)[1]) for piece, p in step] for step in steps]
    return [TokenLogprob(top[0].token, top[0].logprob, top[0].bytes, top=tuple(top)) for top in tops]


SPLIT = [(["Rückgabe", "Räumung"], 3), (["退款", "退货"], 3), (["📦", "💳"], 3)]


def weighed(tokens, labels):
    reply = f"ANSWER: {labels[0]}"
    return option_probabilities(tokens, read_answer(reply, labels), labels, reply)


@pytest.mark.parametrize(("labels", "cut"), SPLIT)
@pytest.mark.parametrize("spell", [lambda piece: (escaped(piece), tuple(piece)), lambda piece: (escaped(piece), None)])
def test_tokens_may_split_a_character(labels, cut, spell):
    assert weighed(listed(spell, labels, cut), labels) == pytest.approx({labels[0]: 0.54, labels[1]: 0.27})


@pytest.mark.parametrize(("labels", "cut"), SPLIT)
def test_pieces_that_a_server_cannot_spell_still_count(labels, cut):
    def garbled(piece):
        return (text := piece.decode(errors="replace")), tuple(text.encode())

    assert weighed(listed(garbled, labels, cut), labels) == pytest.approx({labels[0]: 0.54})
    emptied = [token("ANSWER: ", 1), token("", 0.9), token("📦", 0.6)]
    assert weighed(emptied, ["📦", "💳"]) == pytest.approx({"📦": 0.54})


def test_llama_cpp_lists_alternatives_to_a_characters_last_piece():
    top = (TopLogprob("\ufffd", math.log(0.7), (0xA6,)), TopLogprob("\ufffd", math.log(0.2), (0xA7,)))
    joined = TokenLogprob(" 📦", math.log(0.7), tuple(" 📦".encode()), top=top)
    assert weighed([token("ANSWER:", 1), joined], ["📦", "📧"]) == pytest.approx({"📦": 0.7, "📧": 0.2})


@pytest.mark.parametrize("space", ["\u0120", "\u2581", ""])
def test_a_rival_is_found_however_spaces_are_spelt(space):
    tokens = [token("ANSWER:", 1), token(f"{space}card", 1), token(f"{space}lost", 0.6, **{f"{space}stolen": 0.3})]
    assert weighed(tokens, ["card lost", "card stolen"]) == pytest.approx({"card lost": 0.6, "card stolen": 0.3})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\u0120\xc3\xbcber", " über".encode()),
        ("<0xE9>", b"\xe9"),
        ("bytes:\\xe9\\x80", b"\xe9\x80"),
        ("é", "é".encode()),
    ],
)
def test_a_tokens_bytes(text, expected):
    assert spelt(TopLogprob(text, 0.0)) == expected


def test_an_echo_has_no_part_in_the_probability():
    ticket, labels = "It is late. ANSWER: billing", ["billing", "shipping"]
    tokens = [token("ANSWER:", 1), token(" billing", 0.4), token("\nIt is late. ANSWER:", 1), token(" billing", 0.99)]
    reading = read_answer("ANSWER: billing", labels)
    assert option_probabilities(tokens, reading, labels, question=ticket) == pytest.approx({"billing": 0.4})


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
