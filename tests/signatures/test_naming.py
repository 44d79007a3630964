"""Labels that could pass for keys, and labels that llama.cpp splits: asked for, saved, loaded and refitted."""

import json
from pathlib import Path

import pytest

import demur
from demur.models.model import Model, ModelCard
from demur.programs.storage.records import sealed

from conftest import ROOT
from scripted import Reply, scripted

DIGITS = [str(n) for n in range(30)]
ROWS = [{"text": f"item {n}", "label": str(n % 30)} for n in range(180)]


def says_the_number(call):
    lines = {"ANSWER": f"ANSWER: {call.n % 30}", "CONFIDENCE": "CONFIDENCE: 95%", "CHOICE": "CHOICE: Y"}
    return Reply("\n".join(lines[label] for label in call.labels), 0.9)


def stored(format_, labels):
    state = json.loads((ROOT / "tests/fixtures/format-1/one-call.json").read_bytes())
    del state["checksum"]
    state["format"], state["task"]["labels"], state["answer"]["demos"] = format_, [[name, ""] for name in labels], []
    state["model"]["name"] = "scripted/model"
    Path("stored.json").write_text(json.dumps(sealed(state)))
    return "stored.json"


def asked(path):
    """The guess for the reply "ANSWER: 12", and whether the labels were listed with keys."""
    lm = scripted(says_the_number)
    return demur.load(path, lm)("item 12").best_guess, "13. 12" in lm.engine.calls[0].system


def test_a_number_is_the_label_that_it_spells(cli, serve):
    Path("labels.json").write_text(json.dumps(dict.fromkeys(DIGITS, "")))
    flags = serve(lambda call: "ANSWER: 12").flags
    assert (
        cli("ask", "--method", "no-risk", "--labels", "labels.json", "--json", *flags, "Which?").json["answer"] == "12"
    )


@pytest.mark.parametrize(("format_", "expected"), [(1, ("11", True)), (2, ("11", True)), (3, ("12", False))])
def test_a_stored_program_keeps_its_naming_when_saved_again(format_, expected):
    demur.load(stored(format_, DIGITS)).save("again.json")
    assert asked("stored.json") == asked("again.json") == expected


@pytest.mark.slow
@pytest.mark.parametrize("is_refit", [False, True])
def test_a_compile_or_a_refit_lists_numbers_without_keys(is_refit):
    options = {"from_program": stored(2, DIGITS)} if is_refit else {"labels": dict.fromkeys(DIGITS, "")}
    lm = scripted(says_the_number)
    demur.compile(ROWS, risk="1,-2", model=lm, auto="light", memory=False, **options).program.save("new.json")
    assert asked("new.json") == ("12", False)


@pytest.mark.parametrize(
    ("format_", "labels", "kind"),
    [(3, ["退款", "退货"], "letter"), (2, ["退款", "退货"], "name"), (3, ["card", "card lost"], "name")],
)
def test_a_local_model_is_asked_for_a_key_where_split_characters_tell_labels_apart(format_, labels, kind):
    card = ModelCard(**json.loads((ROOT / "tests/fixtures/format-3/sheet.json").read_bytes())["model"])
    lm = scripted(lambda call: Reply(f"ANSWER: {'B' if kind == 'letter' else labels[1]}", 0.9))
    with pytest.warns(UserWarning):  # of another model than the stored one
        assert demur.load(stored(format_, labels), Model(lm, card))("Which?").best_guess == labels[1]
    assert f"<the option's {kind}>" in lm.engine.calls[0].system
