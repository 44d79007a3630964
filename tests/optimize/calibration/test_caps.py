import zlib

import dspy
import numpy as np
import pytest

import demur
from demur import InputError, Risk

from scripted import Student, item, items, scripted

RISK = Risk(1, -8)


class Slips(Student):
    def knows(self, call):
        return zlib.crc32(str(call.n).encode()) % 100 < (100 if call.n % 10 < 6 else 50)

    def token_probability(self, call):
        return (0.99 if call.n % 10 < 6 else 0.6) + call.n % 7 / 1000


@pytest.mark.slow
def test_compile_certifies_on_a_fourth_split_and_the_cap_survives_every_risk_and_a_refit():
    lm = scripted(Slips())
    options = {"risk": "4,-1", "model": lm, "auto": "light", "test_rows": 60, "validation_rows": 60}
    report = demur.compile(items(700), max_error=0.05, **options).report
    assert report["split"]["certify"] == 236 and report["caps"]["certified"]
    assert report["methods"]["uncapped"]["refused"] == 0 < report["methods"]["compiled"]["refused"]

    program = demur.load("compiled", lm)
    with_demos = {call.n for call in lm.engine.calls if call.demos}
    assert len(program.fitted_on) == 32 + 60 + 236 and len(with_demos) <= 60, "the search saw the fourth split"
    for risk in ("1,0", "1,-8"):
        actions = [program(q.question, q.choices, risk).action for q in (item(1003), item(1008))]
        assert actions == ["answer", "refuse"]
    with pytest.raises(InputError, match="certified for its own skills"):
        demur.load("compiled", confidence=dspy.Module())

    refit = demur.compile(items(700), from_program="compiled", out="again", **options)
    assert refit.program.chain.caps.max_error == 0.05 and refit.report["caps"]["certified"]


@pytest.mark.slow
def test_compile_with_too_few_labels_refuses_everything_and_reports_the_conflict():
    options = {"risk": "4,-1", "model": scripted(Student()), "auto": "light", "max_refusals": 0.5}
    report = demur.compile(items(80), max_error=0.05, **options).report
    assert report["methods"]["compiled"]["refusal_rate"] == 1
    assert report["caps"]["conflict"] and report["caps"]["labels_needed"] > 59


@pytest.mark.slow
def test_compile_keeps_the_refusal_cap_and_shows_its_cost():
    report = demur.compile(items(300), risk=RISK, model=scripted(Slips()), auto="light", max_refusals=0.25).report
    assert report["methods"]["compiled"]["refusal_rate"] <= 0.25 < report["methods"]["uncapped"]["refusal_rate"]
    assert report["compiled_minus"]["uncapped"]["mean"] < 0


class Spread(Student):
    def token_probability(self, call):
        return 0.5 + call.n * 389 % 1009 / 2500


@pytest.mark.slow
@pytest.mark.parametrize("script", [Student, Spread])
def test_the_refusal_cap_binds_no_harder_than_it_must(script):
    options = {"model": scripted(script()), "auto": "light", "validation_rows": 32, "test_rows": 8}
    demur.compile(items(600), risk=RISK, max_refusals=0.2, **options)
    program = demur.load("compiled", options["model"])
    refused = [program(row.question, row.choices).action == "refuse" for row in items(600, 1000)]
    assert 0.12 < np.mean(refused) < 0.21
