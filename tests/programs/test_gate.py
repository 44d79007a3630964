import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dspy
import pytest
import refunds
from refunds import agent, clerk, is_right, paid, refund, tickets

import demur
from demur.models.model import NO_MODEL
from demur.programs.chain import Chain
from demur.programs.decision import Belief, Guess
from demur.programs.gate import holding
from demur.programs.program import Guarded
from demur.programs.scores import Candidates
from demur.programs.signals.samples import SampleAgreement
from demur.programs.skills.expected_value import ExactExpectedValue
from demur.programs.skills.module import OwnModule

from scripted import scripted

SHARED_POOL = ThreadPoolExecutor(1)


@pytest.fixture(autouse=True)
def nothing_is_paid():
    paid.clear()


class Sure(dspy.Module):
    def forward(self, question, choices, guess):
        return Belief(0.9)


def guarded(work):
    """It answers at 1,-4 and refuses at 1,-20."""

    class Acts(dspy.Module):
        def forward(self, ticket):
            work(ticket)
            return dspy.Prediction(reply="Done.")

    answer = OwnModule(Acts(), ["ticket"], "reply")
    return Guarded(Chain(answer, Sure(), ExactExpectedValue(), task=demur.Task(free_text=True), risk="1,-4"), NO_MODEL)


class Teller:
    """Pays."""

    def __call__(self, order: str, amount: float = 1.0) -> str:
        return refund(order, amount)


async def refund_later(order: str, amount: float = 1.0) -> str:
    """Pay, in a while."""
    return refund(order, amount)


@pytest.mark.parametrize("tool", [refund, refund_later, Teller(), Teller().__call__, dspy.Tool(refund, "pay", "Pays.")])
def test_a_gate_leaves_the_prompt_as_it_was(tool):
    before, after = (one if isinstance(one, dspy.Tool) else dspy.Tool(one) for one in (tool, demur.gate(tool)))
    assert after.model_dump(exclude={"func"}) == before.model_dump(exclude={"func"})
    assert (after.name, after.desc, after.args) == (before.name, before.desc, before.args)


def test_outside_a_guarded_module_it_is_the_plain_tool():
    assert demur.gate(refund)("A1", 5) == "Paid 5." == asyncio.run(demur.gate(refund_later)("A2", 5))
    assert paid == [("A1", 5), ("A2", 5)]


def in_a_thread(job):
    thread = threading.Thread(target=job)
    thread.start()
    thread.join()


WAYS = {
    "directly": lambda job: job(),
    "in a new thread": in_a_thread,
    "in an old pool": lambda job: SHARED_POOL.submit(job).result(),
    "in DSPy's pool": lambda job: dspy.Parallel(2, disable_progress_bar=True)([(lambda _: job(), (1,))]),
    "on a loop": lambda job: asyncio.run(asyncio.to_thread(job)),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_a_call_runs_once_after_an_answer_and_never_after_a_refusal(way):
    pay = demur.gate(refund)
    SHARED_POOL.submit(int).result()
    program = guarded(lambda ticket: way(lambda: pay(ticket, amount=5)))
    refused = program("A1", risk="1,-20")
    assert refused.calls == [{"name": "refund", "arguments": {"order": "A1", "amount": 5}, "status": "held"}]
    assert not paid
    answered = program("A2")
    assert answered.calls[0].result == "Paid 5." and paid == [("A2", 5)]
    answered.carry_out()
    way(lambda: pay("A3", 1))
    assert paid == [("A2", 5), ("A3", 1)], "and afterwards that thread has the plain tool"


def test_requests_at_once_keep_their_own_calls():
    pay = demur.gate(refund)
    program = guarded(lambda ticket: SHARED_POOL.submit(pay, ticket, 1).result())
    decisions = program.batch([{"ticket": f"A{n}", "risk": "1,-20" if n % 2 else "1,-4"} for n in range(40)])
    assert [one.calls[0].arguments["order"] for one in decisions] == [f"A{n}" for n in range(40)]
    assert sorted(paid) == sorted((f"A{n}", 1) for n in range(0, 40, 2))


def test_an_async_tool_runs_on_the_callers_loop():
    loops = []

    async def note(ticket):
        loops.append(asyncio.get_running_loop())

    async def ask():
        decision = await guarded(lambda ticket: asyncio.run(demur.gate(note)(ticket))).acall("A1")
        return decision.calls[0].status, [asyncio.get_running_loop()]

    assert asyncio.run(ask()) == ("ran", loops)


def test_a_person_carries_out_a_refusals_calls_as_they_were_judged_and_only_once():
    def work(ticket):
        orders = [ticket]
        demur.gate(refund)(orders, 5)
        orders.append("another")

    decision = guarded(work)("A1", risk="1,-20")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: decision.carry_out(), range(8)))
    assert paid == [(["A1"], 5)] and decision.calls[0].status == "ran"


def test_when_a_call_raises_the_decision_says_which_ran_and_nothing_is_retried():
    def email(to):
        paid.append("tried")
        raise OSError("no mail")

    def work(ticket):
        demur.gate(refund)("first", 1)
        demur.gate(email)("someone")
        demur.gate(refund)("last", 1)

    decision = guarded(work)("A1")
    decision.carry_out()
    assert [call.status for call in decision.calls] == ["ran", "raised", "skipped"]
    assert decision.error == "The tool email raised OSError('no mail'). Ran before it: refund. Not run: refund."
    assert paid == [("first", 1), "tried"]


def test_a_module_that_fails_pays_nothing():
    assert guarded(lambda ticket: demur.gate(refund)(ticket, 1) + 1)("A1").error and not paid


def test_a_call_that_comes_after_the_module_has_returned_never_runs():
    go, late = threading.Event(), []
    pay = demur.gate(refund)
    guarded(lambda ticket: late.append(SHARED_POOL.submit(lambda: go.wait() and pay(ticket, 1))))("A1")
    go.set()
    assert "no decision covers it" in str(late[0].exception()) and not paid


def test_a_guarded_program_within_another_waits_for_that_one():
    outer = guarded(guarded(lambda ticket: demur.gate(refund)(ticket, 1)))
    assert outer("A1", risk="1,-20").calls[0].status == "held" and not paid
    outer("A2")
    assert paid == [("A2", 1)]


def held(order):
    with holding() as calls:
        demur.gate(refund)(order, 1)
    return Guess("Done.", calls=calls)


def test_the_same_words_with_other_calls_do_not_agree():
    candidates = Candidates([])
    assert [candidates.of(held(order)) for order in ("A1", "B1", "A1")] == [0, 1, 0]
    with dspy.context(lm=scripted(str)):
        same, other = (SampleAgreement(lambda **_: held("A1"))("q", [], held(order)) for order in ("A1", "B1"))
    assert same.probability > 0.8 > 0.2 > other.probability


@pytest.mark.slow
def test_an_agent_pays_nothing_in_a_compile_or_a_comparison_and_only_right_refunds_in_use(capsys):
    lm = clerk()
    settings = {"model": lm, "auto": "light", "demos": False, "signals": ["stated"], "out": "compiled"}
    program = demur.RiskOptimizer("0,-15,-6", is_right, **settings).compile(agent(), trainset=tickets(70))
    assert "not gated, and will run many times for each row: look_up." in capsys.readouterr().err
    assert 'go these actions: refund with {"order": "' in lm.engine.judged[0]
    Path("new.jsonl").write_text("".join(json.dumps(dict(row)) + "\n" for row in tickets(10, 500)))
    reading = {"programs": ["compiled"], "module": agent(), "metric": is_right, "models": [lm], "wordings": 1}
    [row, _] = demur.compare(["new.jsonl"], risks=["0,-15,-6"], methods=["no-risk"], **reading).rows
    assert (row["correct"], row["wrong"]) == (7, 0) and not paid

    program = demur.load("compiled", lm, module=agent(), log="log.jsonl")
    decisions = program.batch(tickets(10, 500))
    assert sorted(paid) == [(f"A{n}", refunds.amount_of(n)) for n in range(500, 507)]
    logged = [json.loads(line)["tool_calls"][0]["status"] for line in Path("log.jsonl").read_text().splitlines()]
    assert sorted(logged) == ["held"] * 3 + ["ran"] * 7
    assert decisions[-1].as_dict()["calls"][0]["arguments"]["order"] == "B509"
