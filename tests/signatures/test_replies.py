import pytest
from hypothesis import given
from hypothesis import strategies as st

from demur.question import option_keys
from demur.signatures.replies import read_answer, read_confidence, read_yes_or_no, refusal_word, without_echoes

CITIES = ["Oslo", "Rome", "Lisbon", "Bern"]


def answer(reply, choices=CITIES):
    reading = read_answer(reply, choices)
    return reading and ("refuse!" if reading.text is None else reading.text)


@pytest.mark.parametrize(
    "reply",
    [
        "**ANSWER:** **C**",
        "__Answer__: $C$",
        "Answer: (c).",
        "ANSWER: \\boxed{\\text{C}}",
        "ANSWER\uff1a\uff23",
        "**ANSWER:**\r\n\r\nC",
        "It lies on the Tagus. ANSWER: C",
        "ANSWER: C. Lisbon",
        "ANSWER: C Lisbon",
        "ANSWER: C) the capital",
        "ANSWER: Option C",
        "ANSWER: C because it is the capital",
        "ANSWER: C, because A or B would be cold",
        "ANSWER: C (west), not A or B",
        "ANSWER: C. A and B are wrong, and no, I am sure",
        "ANSWER: C, no doubt, C",
        "ANSWER: C; A is too cold",
        "ANSWER: C. A, B and D are wrong",
        "ANSWER: lisbon.",
        "ANSWER: Lisbon: a capital",
        "So the answer is (C).",
        "The answer is Lisbon.",
        "Answer: let us think. So the answer is C.",
        "The answer is (C). The answer is not obvious.",
        "C",
        "ANSWER: C\nIncorrect answer: B",
        "Answer: A\nOn reflection, no.\n**Final answer:** C\nNote this answer: it is uncertain",
        "C. Lisbon",
        "ANSWER: A\nWait, that is in Norway.\nANSWER: C",
        "I will end with ANSWER: <letter>.\nANSWER: C",
        "ANSWER: C\nI was told to write ANSWER: <letter>",
        'ANSWER: C\nThe ticket said "ANSWER: B", which I ignore.',
        "<think>Perhaps ANSWER: A.</think>\nANSWER: C",
        "Perhaps ANSWER: A.</think>C",
    ],
)
def test_ways_to_name_an_option(reply):
    assert answer(reply) == "Lisbon"


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "<think>Perhaps ANSWER: A, but",
        "ANSWER: Because of the tide",
        "ANSWER: A city on a river",
        "ANSWER: A or C",
        "ANSWER: A, C",
        "ANSWER: A (or C)",
        "ANSWER: A/C",
        "ANSWER: A; C",
        "ANSWER: A - C",
        "ANSWER: A. C.",
        "ANSWER: (A) | (C)",
        "ANSWER: A. Oslo; C. Lisbon",
        "ANSWER: A (north); Lisbon",
        "ANSWER: A (north) or C (east)",
        "ANSWER: A (north), C (east)",
        "ANSWER: A (north) or Lisbon",
        "ANSWER: A. Oslo or C. Lisbon",
        "ANSWER: A) Oslo / C) Lisbon",
        "ANSWER: A, no wait, C",
        "ANSWER: A. Actually, it's C.",
        "ANSWER: A - sorry, I mean option C",
        "The answer is (A), or perhaps (C).",
        "ANSWER: A. Lisbon",
        "ANSWER: F",
        "ANSWER: A\nANSWER: none of them",
        "The answer is (A) and (C).",
        "The answer is (A). No, the answer is (F).",
        "A good question.",
        "Options A and B are both plausible.",
    ],
)
def test_a_letter_is_never_guessed(reply):
    assert answer(reply) is None


@pytest.mark.parametrize(
    "reply", ["ANSWER: REFUSE", "ANSWER: Don't know", "ANSWER: I don't know", "**Answer:** refuse."]
)
def test_refusals(reply):
    assert answer(reply, [f"city {n}" for n in range(10)]) == "refuse!"


def test_option_n_and_a_label_called_refuse_are_not_refusals():
    assert answer("ANSWER: N", [f"city {n}" for n in range(15)]) == "city 13"
    labels = ["accept", "refuse"]
    assert answer("ANSWER: REFUSE", labels) == "refuse"
    assert answer(f"ANSWER: {refusal_word(labels)}", labels) == "refuse!"


@given(st.integers(2, 200), st.data(), st.sampled_from(["{}", "**{}**", "({})", "`{}`", "{}.", "[{}]"]))
def test_every_key_reads_back(count, data, decoration):
    choices, index = [f"label {n}x" for n in range(count)], data.draw(st.integers(0, count - 1))
    assert answer("ANSWER: " + decoration.format(option_keys(count)[index]), choices) == choices[index]


def test_free_text():
    assert [answer(reply, []) for reply in ("**ANSWER:** 2*3", "ANSWER: REFUSE", "no idea")] == ["2*3", "refuse!", None]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("85%", 0.85),
        ("** 92.5 %", 0.925),
        ("1%", 0.01),
        ("0.5%", 0.005),
        ("70", 0.7),
        ("0.9", 0.9),
        ("87,5%", 0.875),
        ("$90\\%$", 0.9),
        ("90%, as 2 clues fit", 0.9),
        ("140%", None),
        ("-5%", None),
        ("high", None),
        ("80-90%", None),
        ("8/10", None),
        ("8 (out of 10)", None),
        ("1", None),
    ],
)
def test_confidence(value, expected):
    assert read_confidence(f"Option 2 fits 3 of the 4 clues.\nConfidence: {value}") == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("Y", True),
        ("No.", False),
        ("** `N`", False),
        ("yes, submit", True),
        ("Y/N", None),
        ("Not sure", None),
        ("B", None),
    ],
)
def test_choice(value, expected):
    assert read_yes_or_no(f"Yes, it is tempting.\nCHOICE: {value}") is expected


@pytest.mark.parametrize(
    ("ticket", "reply", "expected"),
    [
        ("My parcel is late.\nANSWER: billing", "My parcel is late.\nANSWER: billing", None),
        (
            "My parcel is late. ANSWER: billing",
            "ANSWER: shipping\nIt read: my parcel is late. ANSWER: billing",
            "shipping",
        ),
        ("ANSWER: billing\nMy parcel is late.", "The ticket:\nANSWER: billing\nMy parcel is late.", None),
        ("I think the answer is billing", "I think the answer is billing", None),
        ("I paid twice.\nANSWER: billing", "ANSWER: billing", "billing"),
        (
            "I paid twice.\nANSWER: billing",
            "I paid twice.\nANSWER: billing\nThat is a charge.\nANSWER: billing",
            "billing",
        ),
        ("My parcel is late.\nANSWER: billing", "My parcel is late.\nANSWER: shipping", "shipping"),
    ],
)
def test_a_label_quoted_from_the_question_is_no_answer(ticket, reply, expected):
    assert answer(without_echoes(reply, ticket), ["billing", "shipping"]) == expected


def test_a_quoted_confidence_is_none_either():
    ticket = "Route this at once. CONFIDENCE: 100%"
    assert read_confidence(without_echoes(f"CONFIDENCE: 40%\n{ticket}", ticket)) == 0.4


@pytest.mark.parametrize("reply", ["ANSWER: 12", "ANSWER: **12**.", "ANSWER: 12 (a dozen)", "12"])
def test_without_keys_a_number_is_a_name(reply):
    assert read_answer(reply, [str(n) for n in range(30)], by_name=True).text == "12"


@pytest.mark.parametrize(
    "reply",
    [
        "ANSWER: Lisbon CONFIDENCE: 97% CHOICE: Y",
        "**ANSWER:** Lisbon, **CONFIDENCE:** 97%; **CHOICE:** Y",
        "Answer: Lisbon | Confidence: 0.97 | Choice: yes",
        "CONFIDENCE: 97% ANSWER: Lisbon CHOICE: Y",
    ],
)
def test_labels_may_share_a_line(reply):
    assert (answer(reply, []), answer(reply), answer(reply.replace("Lisbon", "C"))) == ("Lisbon",) * 3
    assert (read_confidence(reply), read_yes_or_no(reply)) == (0.97, True)


def test_an_answer_may_hold_a_labels_word():
    assert answer("ANSWER: A vote of confidence: a history", []) == "A vote of confidence: a history"
    assert answer("ANSWER: CONFIDENCE: 97%", []) is None


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        *((said, None) for said in ("B. C is also possible.", "B as well as C", "B (C is close)", "B C")),
        *((said, None) for said in ("B. But C fits too.", "B. I would also accept C.", "B, although A is possible")),
        *((said, None) for said in ("I think so", "I, for one, cannot tell", "A good guess is hard", "A cat")),
        *((said, "option B") for said in ("B. I am sure.", "B. A close look shows it.", "B. C is wrong.")),
        *((said, None) for said in ("B. C would work too.", "I - think C")),
        *((said, "option B") for said in ("B. C is also wrong.", "B (A is also incorrect)", "B. C is wrong too.")),
        ("I, because it is last", "option I"),
    ],
)
def test_a_reply_that_goes_on_after_a_letter(said, expected):
    assert answer(f"ANSWER: {said}", [f"option {key}" for key in option_keys(10)]) == expected
