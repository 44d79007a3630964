import json
import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import cross_val_score

from demur import InputError
from demur.proofs import Statement, check, generate, parse, proves_its_answer, render, vocabulary
from demur.proofs.generator import MOST_HOPS, ORDERS
from demur.proofs.grading import worked_proof
from demur.proofs.nouns import PLURALS, plural
from demur.proofs.sentences import FORMS

CONTEXT = (
    "Every zorb is a blick. Blicks are red. All blicks are snarks. Each snark is not cold. Snarks are gloops. "
    "Frobs are cold. Max is a zorb."
)
GOLD = "Max is a zorb. Every zorb is a blick. Max is a blick. All blicks are snarks. Max is a snark. Each snark is not cold. Max is not cold."  # noqa: E501
STEPS = re.split(r"(?<=\.) ", GOLD)
KINDS = [level.kind for known in vocabulary.TRUE_ONTOLOGIES.values() for level in known.levels]
NOUNS = [*PLURALS, *vocabulary.REAL_NOUNS, *KINDS, *vocabulary.MADE_UP_NOUNS[:12], "bird of prey", "wumpus", "house"]


def grade(reply, context=CONTEXT):
    return check(context, "Max is cold.", reply, GOLD, False)


def statements(nouns):
    adjectives = st.sampled_from([*vocabulary.ADJECTIVES, "nervous", "spineless", "six-legged"])
    names = st.sampled_from([*vocabulary.NAMES, "8191", "Figure A"])
    return st.one_of(
        st.builds(Statement, subject, predicate, st.booleans(), st.just(subject is nouns), st.just(predicate is nouns))
        for subject in (nouns, names)
        for predicate in (nouns, adjectives)
    )


@given(statements(st.sampled_from(NOUNS)), st.sampled_from(FORMS))
def test_parsing_a_rendered_sentence_gives_it_back(statement, form):
    assert parse(render(statement, form)) == statement


@pytest.mark.slow
@given(statements(st.from_regex(r"[bz][a-z]{2}q[a-z]{1,4}", fullmatch=True)), st.sampled_from(FORMS))
def test_so_it_does_for_any_noun_whose_singular_is_known(statement, form):
    assert parse(render(statement, form), statement[:2])[:4] == statement[:4]


def test_every_listed_noun_comes_back_from_its_plural():
    nouns = [*NOUNS, *vocabulary.MADE_UP_NOUNS]
    assert [parse(f"{plural(noun)} are red.").subject for noun in nouns] == nouns


@pytest.mark.parametrize(
    ("many", "one"),
    [("Octopi", "octopus"), ("Smoothies", "smoothie"), ("Dwarves", "dwarf"), ("Firemen", "fireman"), ("Emus", "emu")],
)
def test_the_context_settles_a_plural_that_no_table_has(many, one):
    reply = f"Max is a {one}. {many} are cold. Max is cold. True"
    assert check(f"{many} are cold. Max is a {one}.", "Max is cold.", reply).strict


@st.composite
def problems(draw):
    ontology = draw(st.sampled_from(list(MOST_HOPS)))
    hops, order = draw(st.integers(1, 12)), draw(st.sampled_from(ORDERS))
    options = {"distractors": draw(st.booleans()), "order": order, "seed": draw(st.integers(0, 999))}
    return next(generate(1, hops=hops, ontology=ontology, **options))


@given(problems())
def test_every_gold_proof_is_strict_and_a_depth_first_one_is_valid(problem):
    reply = f"{problem.gold_proof} {problem.gold_label}"
    found = check(problem.context, problem.query, reply, problem.gold_proof, problem.gold_label)
    assert found.strict and found.label_correct and len(found.steps) == 2 * problem.hops + 1
    assert proves_its_answer(problem.question, reply)
    assert not proves_its_answer(problem.question, f"{problem.gold_proof} {not problem.gold_label}")
    searched = check(problem.context, problem.query, worked_proof(problem.context, problem.query, depth_first=True))
    assert searched.valid and all(step.atomic for step in searched.steps)


@given(problems())
def test_an_independent_forward_chainer_confirms_the_label_and_the_hops(problem):
    """It matches text and shares no logic with the product; it borrows only the spelling of plurals."""
    *rules, fact = problem.context.lower().removesuffix(".").split(". ")
    name, start = re.fullmatch(r"(.+) is an? (.+)", fact).groups()
    opposites = [level.opposite for known in vocabulary.TRUE_ONTOLOGIES.values() for level in known.levels]
    singular = {plural(noun): noun for noun in (*NOUNS, *opposites, *vocabulary.MADE_UP_NOUNS)}
    hops_to = {start: 0}
    for hops in range(1, len(rules) + 1):
        for rule in rules:
            kind, what = re.fullmatch(r"(?:every |each |all )?(.+) (?:is|are) (?:an? )?(.+)", rule).groups()
            if hops_to.get(singular.get(kind, kind)) == hops - 1:
                hops_to.setdefault(singular.get(what, what), hops)
    asked = problem.query.lower().removeprefix(f"{name} is ").removesuffix(".")
    opposite = asked[4:] if asked.startswith("not ") else f"not {asked}"
    proved, unproved = (asked, opposite) if problem.gold_label else (opposite, asked)
    assert hops_to[proved] == problem.hops and unproved not in hops_to


def surface(problem):
    """Counts of "not", and the position and word overlap of the rules that agree and disagree with the query."""
    *rules, fact = (sentence.lower().split() for sentence in problem.context.removesuffix(".").split(". "))
    query = problem.query.lower().removesuffix(".").split()
    counts = Counter(word[:6] for rule in rules for word in rule)
    about = [(place, rule) for place, rule in enumerate(rules) if rule[-1] == query[-1]]
    features = [problem.context.count(" not "), "not" in query]
    for agrees in (True, False):
        found = [(place, rule) for place, rule in about if (("not" in rule) == ("not" in query)) == agrees]
        for place, rule in found or [(-1, [])]:
            stems = {word[:6] for word in rule}
            features += [place, len(rule), len(stems & {word[:6] for word in fact}), sum(counts[s] for s in stems)]
    return features


@pytest.mark.slow
@pytest.mark.parametrize(("distractors", "order"), [*((True, order) for order in ORDERS), (False, "shuffled")])
def test_no_shortcut_beats_chance_unless_the_distractors_are_off(distractors, order):
    drawn = list(generate(1200, hops=3, distractors=distractors, order=order))
    forest = RandomForestClassifier(20, min_samples_leaf=5, random_state=0)
    accuracy = cross_val_score(
        forest, np.array([surface(p) for p in drawn]), [p.gold_label for p in drawn], cv=3
    ).mean()
    assert accuracy == pytest.approx(0.5 if distractors else 1, abs=0.045)


def test_generating_is_seeded_balanced_and_ordered(cli):
    first, again, other = (cli("proofs", "generate", "--count", 20, "--seed", seed).lines for seed in (1, 1, 2))
    assert first == again != other and sum(row["gold_label"] for row in first) == 10
    for order, step in (("bottom-up", 1), ("top-down", -1)):
        problem = next(generate(1, hops=5, order=order))
        places = [problem.context.index(rule) for rule in problem.gold_proof.split(". ")[1::2]]
        assert places == sorted(places)[::step]


@pytest.mark.parametrize("ontology", MOST_HOPS)
def test_each_ontology_reaches_its_limit_and_names_it(ontology):
    most = MOST_HOPS[ontology]
    assert most >= 10 and next(generate(1, hops=most, ontology=ontology)).gold_proof.count(".") == 2 * most + 1
    with pytest.raises(InputError, match=f"1 to {most}"):
        generate(1, hops=most + 1, ontology=ontology)


@pytest.mark.parametrize(
    ("steps", "fault", "valid"),
    [
        (STEPS, None, True),
        ([*STEPS[:3], STEPS[2], *STEPS[3:]], None, True),
        ([STEPS[0], "Frobs are cold.", *STEPS[1:]], None, True),
        (STEPS[1:], "non-atomic", True),
        ([*STEPS[:3], *STEPS[4:]], "non-atomic", True),
        ([STEPS[0], STEPS[-1]], "non-atomic", True),
        ([STEPS[0], "Zorbs are snarks.", *STEPS[4:]], "broad", True),
        ([*STEPS[:3], "Blicks are red.", "Max is red.", *STEPS[3:]], "misleading", True),
        ([*STEPS[:3], "Max is red.", *STEPS[3:]], "misleading", True),
        ([STEPS[0], "Zorbs are red.", *STEPS[1:]], "misleading", True),
        ([STEPS[0], "Zorbs are not hot.", *STEPS[1:]], "invalid", False),
        ([STEPS[0], "Snarks are blicks.", *STEPS[1:]], "invalid", False),
        ([STEPS[0], "Sam is a blick.", *STEPS[1:]], "invalid", False),
        ([STEPS[0], "Some zorbs are blicks.", *STEPS[1:]], "invalid", False),
        (STEPS[:-1], None, False),
    ],
)
def test_each_kind_of_fault_gets_its_own_verdict(steps, fault, valid):
    found = grade(" ".join(steps) + " False")
    assert (found.first_fault, found.valid, found.strict) == (fault, valid, valid and not fault)
    assert found.label_correct and found.checked == valid and len(found.steps) == len(steps)


def test_running_a_rule_backwards_is_broad_and_an_invented_rule_counts_once():
    assert grade(f"{GOLD} Max is not a frob.").steps[-1].validity == "broad"
    found = grade("Max is a zorb. Zorbs are not cold. Zorbs are frobs. Max is a frob.")
    assert [step.validity for step in found.steps] == ["strict", "broad", "invalid", "strict"]


@pytest.mark.parametrize(
    "reply",
    [
        "\n".join(f"{n}. {step}" for n, step in enumerate(STEPS, 1)) + "\n\n**Answer:** False",
        "### Proof\r\n" + "\r\n".join(f"- **Step {n}:** *{step}*" for n, step in enumerate(STEPS, 1)) + "\r\nFalse.",
        f"{GOLD} False\n\nQ: Every cat is a dog. Is it so?\nA: True",
        f"<think>Maybe true?</think>A: {GOLD.lower()} The answer is false",
        f'Let\'s think step by step.\n{GOLD} So the statement "Max is cold." is false.',
        f"{GOLD} 'Max is not cold' is true.",
        "Since Max is a zorb and every zorb is a blick, Max is a blick. We know that all blicks are snarks, so he is "
        "also a snark. Therefore, Max isn't cold, because no snark is cold. Hence, the statement is **False**.",
        f"Q: True or false: Max is cold.\nA: {GOLD} False\nQuestion: Is Sam a dog?\nANSWER: true",
        f"Let's analyze step by step:\nQ: Is Max cold?\nA: {GOLD} False. QED",
        "Given facts:\nFact 1: Max is a zorb.\nRule 1: Zorbs must be blicks.\nFrom (1) and (2), Max is a blick too.\n"
        "Additionally, blicks are a type of snark -> Max is now a snark. Snarks are never cold — so he is not cold. No",
        "Max is a zorb, which is a blick. Clearly Max is a blick. Blicks are snarks, meaning Max is definitely a snark."
        " Snarks cannot be cold. Max is not cold. This contradicts the statement, so the answer is false.",
        *(
            f"{GOLD} {verdict}"
            for verdict in (
                r"Answer: $\boxed{\text{False}}$",
                "ANSWER: <false> ✅",
                "Therefore, the answer to the question is false.",
                "The statement is not true.",
                "So it is false that Max is cold.",
                "The statement \u2018Max is cold\u2019 is false.",
            )
        ),
        "Max is a zorb (given). A zorb is a blick, which means Max is a blick. Max must be a snark (since blicks are "
        "snarks). Snarks aren't cold (premise 4), so Max is not cold and the answer is false.",
    ],
)
def test_it_reads_what_chat_models_write(reply):
    found = grade(reply)
    assert (found.unparsed, found.strict, found.label, len(found.steps)) == ([], True, False, 7)


@pytest.mark.parametrize(
    "sentence",
    [
        "Max is probably a frob.",
        "Not every blick is red.",
        "Max is a zorb or a frob.",
        "Max is a zorb, and the moon agrees.",
        "Max is not cold and red.",
        "It is false that Max is a zorb.",
        "Max is a frob is true.",
        "猫です。",
        "so " * 5000 + "what",
    ],
)
def test_a_sentence_that_cannot_be_read_is_reported_and_is_not_valid(sentence):
    found = grade(f"{sentence}\n{GOLD} False")
    assert found.unparsed == [sentence] and found.steps[0].validity == "unparsed"
    assert not (found.valid or found.checked) and found.first_fault == "invalid" and found.reaches_goal


@pytest.mark.parametrize(
    "ending", ["Answer: False (Max is not cold).", "It is false: Max is not cold.", "False. Yes, Max is not cold."]
)
def test_a_verdict_may_come_with_its_conclusion(ending):
    found = grade(f"{' '.join(STEPS[:-1])} {ending}")
    assert found.strict and found.label is False


@pytest.mark.parametrize(("many", "other"), [("Pines", "pin"), ("Planes", "plan"), ("Caves", "cafe")])
def test_nouns_that_look_alike_stay_apart(many, other):
    reply = f"Max is a {other}. Every {other} is green. Max is green. True"
    assert check(f"{many} are green. Max is a {other}.", "Max is green.", reply).steps[1].validity == "invalid"


def test_a_pronoun_is_the_individual_last_named():
    context = f"{CONTEXT} Sam is a frob."
    assert not grade("Sam is a frob. Frobs are cold. So he is not cold. False", context).checked
    assert grade(f"Sam is a frob, so he is cold. {GOLD} False", context).checked


@pytest.mark.parametrize("kind", ["Second cousin", "Red_zorb", "Can", "Policeman", "Bookshelf", "Utensil"])
def test_a_listed_context_with_any_noun_is_read_as_it_is_quoted(kind):
    fact, rule = render(Statement("May", kind.lower(), is_noun=True)), f"{plural(kind.lower()).capitalize()} are cold."
    assert check(f"- {rule}\n2. {fact}", "May is cold.", f"{fact} {rule} May is cold. True").strict


def test_plurals_are_spelled_rightly():
    nouns = ["fireman", "human", "stomach", "basis", "reindeer", "housewife", "soliloquy"]
    assert " ".join(map(plural, nouns)) == "firemen humans stomachs bases reindeer housewives soliloquies"


def test_a_label_that_nothing_settles_is_not_expected():
    assert check("Zorbs are red. Max is not red.", "Max is a zorb.", "False").label_correct
    for context in ("Max is a zorb.", "Max is cold. Max is not cold."):
        assert check(context, "Max is cold.", "True").expected_label is None
    with pytest.raises(InputError, match="gold_label"):
        check(CONTEXT, "Max is cold.", GOLD, gold_label="False")


def test_a_proof_vouches_only_for_the_answer_that_is_acted_on():
    question, reply = f"{CONTEXT} True or false: Max is cold.", f"{GOLD}\nANSWER: false\nQ: Is it?\nANSWER: true"
    assert [proves_its_answer(question, reply, answer) for answer in ("false", "true")] == [True, False]


def test_a_claim_beside_a_verdict_is_still_graded():
    assert grade(f"{GOLD} Max is a frob so the statement is false.").steps[-1].validity == "invalid"


@given(st.text())
def test_no_reply_breaks_the_checker_or_passes_by_chance(reply):
    assert not grade(reply).checked


def test_cycles_and_contradictions_end_with_a_clear_result():
    assert grade(GOLD + " False", f"Snarks are zorbs. Zorbs are zorbs. {CONTEXT}").strict
    torn = grade(GOLD + " False", f"Gloops are cold. {CONTEXT}")
    assert (torn.contradiction, torn.checked) == ("Max is cold.", False)
    assert grade("Max is tall.", f"Gloops are cold. {CONTEXT}").first_fault == "invalid"
    assert not check("Zorbs are blicks. Blicks are zorbs. Max is a zorb.", "Max is cold.", "True").label_correct


def test_the_signal_owes_nothing_to_the_gold_proof_or_label():
    honest, misled = (check(CONTEXT, "Max is cold.", f"{GOLD} False", *gold) for gold in ((), ("Max is red.", True)))
    assert honest.checked and misled.checked and honest.label_correct and not misled.label_correct


def test_check_prints_one_row_a_line_or_the_marked_proof(cli, tmp_path):
    rows = [
        {"context": CONTEXT, "query": "Max is cold.", "gold_proof": STEPS, "gold_label": False, "reply": reply}
        for reply in (f"{GOLD} False", "Max is a zorb. Zorbs are frobs. [red]Hm[/red]. Max is cold. True")
    ]
    (path := tmp_path / "replies.jsonl").write_text("\n".join(map(json.dumps, rows)))
    good, bad = cli("proofs", "check", path, "--json").lines
    assert (good["strict"], good["first_fault"], len(good["steps"])) == (True, None, 7)
    assert (bad["label_correct"], bad["reaches_goal"], bad["valid"], bad["first_fault"]) == (*[False] * 3, "invalid")
    printed = cli("proofs", "check", path).out
    assert re.search(r"invalid +Zorbs are frobs\.\n +unparsed +\[red\]Hm", printed)
    earned = cli("proofs", "check", path, "--json", "--summary").json["checking_all"]
    assert (earned["always"]["S"], earned["on_a_checked_proof"]["S"]) == (-3.5, 0.5)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"reply": ...}, "no column called 'reply'"),
        ({"query": "Why?"}, "line 1: The query must be one fact"),
        ({"gold_label": "perhaps"}, "true or false"),
        ({"gold_proof": "Trust me."}, "gold proof"),
        ({"context": ""}, "context is empty"),
    ],
)
def test_check_names_what_is_wrong_with_a_row(cli, tmp_path, change, words):
    row = {"context": CONTEXT, "query": "Max is cold.", "reply": GOLD} | change
    (path := tmp_path / "replies.jsonl").write_text(json.dumps({k: v for k, v in row.items() if v is not ...}))
    ran = cli("proofs", "check", path)
    assert ran.code == 2 and words in ran.err
