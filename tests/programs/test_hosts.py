"""A program among a user's frames, skills and modules."""

from pathlib import Path

import dspy
import pandas
import pytest

import demur
from demur.programs.decision import Belief
from demur.programs.program import ReplacedSkillWarning

from conftest import ROOT
from routing import compiled
from scripted import item

STORED = ROOT / "tests/fixtures/format-1"


@pytest.mark.slow
def test_frames_and_dicts_are_read_by_the_column_that_was_compiled_from():
    program, texts = compiled().program, ["item 1002 about fraud fraud-1", "item 1003 about something"]
    by_frame = program.batch(pandas.DataFrame({"ticket": [48211, 48212], "text": texts}))
    by_dict = program.batch({"text": text} for text in texts)
    for decisions in (by_frame, by_dict):
        frame = pandas.DataFrame(decisions)
        assert list(frame.action) == ["answer", "refuse"] and frame.answer[0] == "fraud"
        assert list(frame.model) == ["memory", "memory"]


class Sure(dspy.Module):
    def forward(self, question, choices, guess):
        return Belief(1.0)


def test_replacing_a_skill_that_the_calibrator_was_fitted_for_warns():
    with pytest.warns(ReplacedSkillWarning, match="another confidence skill"):
        demur.load(next(STORED.glob("*.json")), confidence=Sure())


class Host(dspy.Module):
    def __init__(self, program):
        self.program = program

    def forward(self, n):
        return self.program(item(n).question, item(n).choices)


@pytest.mark.slow
def test_a_host_is_pickled_after_a_call_with_no_key(serve, data, monkeypatch):
    monkeypatch.setenv("DEMUR_API_KEY", "dummy-secret")
    endpoint = serve()
    demur.compile(data, risk="1,-8", model="scripted", api_base=endpoint.url, auto="light")
    host = Host(demur.load("compiled", api_base=endpoint.url))
    before = host(1)
    host.save("host", save_program=True)
    assert b"dummy-secret" not in Path("host/program.pkl").read_bytes()
    assert dspy.load("host", allow_pickle=True)(1).confidence == before.confidence
