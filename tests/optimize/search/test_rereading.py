import math
import re

import dspy
import pytest
from dspy import lm15

from demur import Risk
from demur.eval.scoring.runner import Runner
from demur.eval.scoring.score import score
from demur.models.connect import connect
from demur.models.model import Model
from demur.optimize.presets import EMBEDDED
from demur.optimize.search.optimizer import RiskSearch
from demur.programs.baselines import hand_written_chain
from demur.programs.program import Program, load

from scripted import LETTERS, Engine, Student, item, items

RISK = Risk(1, -8)

pytestmark = pytest.mark.slow


class SheetReader(Engine):
    """It doubts one item in five. On `fooled` of a hundred, it is sure of a letter, whatever stands beside it."""

    def __init__(self, fooled):
        super().__init__(Student())
        self.fooled = fooled

    def complete(self, request):
        sheet = request.messages[-1].text
        if not sheet.endswith("Answer:"):
            return super().complete(request)
        n = int(re.findall(r"item (\d+)", sheet)[-1])
        letter = re.findall(rf"(\w)\. {item(n).answer}", sheet)[-1]
        is_doubtful, is_fooled = n % 5 == 0, n % 5 and n * 37 % 100 < self.fooled
        letter = LETTERS[(n + 1) % 4] if is_doubtful or is_fooled else letter
        token = {"token": f" {letter}", "logprob": math.log(0.4 if is_doubtful else 0.99)}
        choice = {
            "message": {"role": "assistant", "content": f"{sheet} {letter}"},
            "finish_reason": "stop",
            "logprobs": {"content": [token | {"top_logprobs": [token]}]},
        }
        return lm15.response_from_openai_chat({"choices": [choice]}, model=request.model)


def light_search(monkeypatch, fooled, **options):
    monkeypatch.setattr(Model, "prefills", True)
    lm = dspy.LM("scripted/model", engine=SheetReader(fooled), cache=False, num_retries=0)
    runner, preset = Runner(connect(lm)), EMBEDDED["light"]
    sizes = {name: getattr(preset, name) for name in ("trials", "demo_sets", "later_sets")}
    search = RiskSearch(runner, has_logprobs=True, thorough=False, **sizes, **options)
    winner = search.search(hand_written_chain(risk=RISK), items(20), items(100, 100)).winner
    Program(winner, runner.model.card).save("program.json")
    return score(runner.run(load("program.json", lm).chain, items(100, 300), RISK), RISK)


def test_the_default_search_rereads_a_sheet_for_a_gain_that_is_within_noise(monkeypatch):
    held_out = light_search(monkeypatch, fooled=4)  # three mistakes, which cost 0.24 ± 0.14
    assert (held_out["wrong"], held_out["S"], held_out["calls_per_decision"]) == (0, pytest.approx(0.77), 2)


@pytest.mark.parametrize(("fooled", "call_cost"), [(0, 0), (4, 0.5)])
def test_a_sheet_is_read_once_where_a_second_order_does_not_earn_its_call(monkeypatch, fooled, call_cost):
    assert light_search(monkeypatch, fooled, call_cost=call_cost)["calls_per_decision"] == 1
