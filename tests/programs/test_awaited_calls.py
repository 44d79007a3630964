import asyncio
import threading
import time
from pathlib import Path

import dspy
import pytest

import demur

from conftest import ROOT
from endpoint import error
from scripted import Reply, scripted

STORED = ROOT / "tests/fixtures/format-1/one-call.json"
pytestmark = pytest.mark.filterwarnings("ignore:This program was calibrated")


async def until(is_so):
    deadline = time.monotonic() + 30
    while not is_so():
        assert time.monotonic() < deadline
        await asyncio.sleep(0.01)


def deciding():
    return [thread for thread in threading.enumerate() if thread.name == "demur"]


@pytest.mark.parametrize("threads", [2, 80])
def test_as_many_are_decided_at_once_as_is_asked_for(threads):
    waiting, released = [], threading.Event()
    lm = scripted(lambda call: waiting.append(1) or (released.wait(30) and Reply("ANSWER: billing", 0.9)))
    program = demur.load(STORED, lm, threads=threads)

    async def run():
        calls = asyncio.gather(*(program.acall(question=f"Ticket {n}") for n in range(threads + 5)))
        await until(lambda: len(waiting) >= threads)
        at_once = len(deciding())
        released.set()
        return at_once, {decision.best_guess for decision in await calls}

    assert asyncio.run(run()) == (threads, {"billing"})


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize("fault", ["silence", "a long wait to retry"])
def test_a_cancelled_call_ends_its_thread_and_is_not_retried(serve, is_named, fault):
    released = threading.Event()

    def script(call):
        if "quick" in call.text:
            return Reply("ANSWER: billing", 0.9)
        return released.wait(60) if fault == "silence" else error(429, "Later", retry_after=60)

    endpoint = serve(script)
    lm = dspy.LM("openai/m", api_base=endpoint.url, api_key="dummy")
    program = demur.load(STORED, **{"api_base": endpoint.url} if is_named else {"lm": lm}, threads=3)

    async def run():
        calls = [asyncio.create_task(program.acall(question=f"Ticket {n}")) for n in range(5)]
        await until(lambda: len(endpoint.requests) == 3)
        for call in calls:
            call.cancel()
        await until(lambda: not deciding())

    asyncio.run(run())
    assert asyncio.run(program.acall(question="A quick one")).best_guess == "billing"
    assert len(endpoint.requests) == 4
    released.set()


def test_a_cancelled_call_that_cannot_be_cut_off_frees_its_turn_and_acts_on_nothing():
    started, released = threading.Event(), threading.Event()

    def script(call):
        if "slow" in call.text:
            started.set()
            released.wait(30)
        return Reply("ANSWER: billing", 0.999)

    program = demur.load(STORED, scripted(script), threads=1, log="log.jsonl")

    async def run():
        slow = asyncio.create_task(program.acall(question="A slow one"))
        await until(started.is_set)
        slow.cancel()
        await program.acall(question="A quick one")
        released.set()
        await until(lambda: not deciding())

    asyncio.run(run())
    assert ["quick" in line for line in Path("log.jsonl").read_text().splitlines()] == [True]
