"""The review page: its routes on a real server, and the page itself in a real browser."""

import json
import random
import shutil
import signal
import subprocess
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pandas
import pytest

import demur
from demur import Layout

from routing import LABELS, compiled, tickets

pytestmark = pytest.mark.slow
BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
MARKUP = "<img src=x onerror=document.title='planted'><b id=planted>"
RAW = ["raw.csv", "--labels", "teams.json", "--embedder", "none"]


class Review:
    def __init__(self, *arguments):
        self.process = subprocess.Popen(["demur", "review", *arguments], stdout=subprocess.PIPE, text=True)
        self.address = next(line for line in self.process.stdout if line.startswith("http")).strip()
        self.origin, _, self.token = self.address.partition("/?token=")

    def call(self, route, tab="one", headers=None, **body):
        headers = {"Content-Type": "application/json", "X-Token": self.token} | (headers or {})
        request = urllib.request.Request(f"{self.origin}/{route}", json.dumps({"tab": tab, **body}).encode(), headers)
        with urllib.request.urlopen(request, timeout=60) as response:
            return json.load(response)

    def until(self, is_reached, tab="one"):
        deadline = time.monotonic() + 180
        while not is_reached(view := self.call("view", tab)):
            assert time.monotonic() < deadline, view
            time.sleep(0.1)
        return view

    def work(self, count, truth, tab="one"):
        items = []
        for _ in range(count):
            items.append(item := self.until(lambda view: view["item"], tab)["item"])
            answers = {ask["output"]: truth(item, ask["output"]) for ask in item["asks"]}
            assert self.call("label", tab, key=item["key"], answers=answers)["error"] is None
        return items

    def kill(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()
        self.process.stdout.close()


@pytest.fixture
def review():
    with ExitStack() as stack:

        def start(*arguments):
            stack.callback((started := Review(*arguments)).kill)
            return started

        yield start


@pytest.fixture(autouse=True)
def raw():
    pandas.DataFrame(tickets(700, 1000)).drop(columns="label").to_csv("raw.csv", index=False)
    Path("teams.json").write_text(json.dumps({label: f"All about {label}" for label in LABELS}))


def number_of(item):
    return int(item["columns"][1][1].split()[1])


def team(item, output):
    return LABELS[number_of(item) % 4]


def test_two_people_label_other_rows_a_kill_loses_none_and_one_button_writes_the_program(review):
    first = review(*RAW)
    with ThreadPoolExecutor(2) as pool:
        items = [item for its in pool.map(lambda tab: first.work(30, team, tab), "ab") for item in its]
    first.kill()
    assert sorted(pandas.read_csv("labels.csv").id) == sorted({item["columns"][0][1] for item in items})
    assert len(pandas.read_csv("labels.csv")) == 60

    again = review(*RAW)
    again.until(lambda view: not view["is_learning"])
    assert {item["key"] for item in again.work(100, team)}.isdisjoint(item["key"] for item in items)
    view = again.until(lambda view: not view["is_learning"])
    assert view["done"] == 160 and "routed automatically" in str(view["progress"]["figures"])
    assert "labels added about" in view["progress"]["headline"]
    again.call("write")
    said = again.until(lambda view: not view["button"]["is_running"])["button"]["said"]
    assert "in compiled" in said[0] and demur.load("compiled")("item 1702 about fraud fraud-1").answer == "fraud"

    Path("labels.csv").write_text(Path("labels.csv").read_text("utf-8-sig") + "\n")
    refused = again.call("label", key=view["item"]["key"], answers={"": "fraud"})
    assert "Something else has changed" in refused["error"] and refused["done"] == 160


def test_it_turns_away_other_tokens_origins_hosts_and_a_second_review(review, cli):
    started = review(*RAW)
    port = started.origin.rpartition(":")[2]
    for headers in (
        {"X-Token": ""},
        {"X-Token": "é"},
        {"Origin": "http://127.0.0.1:1"},
        {"Host": f"other.test:{port}"},
    ):
        with pytest.raises(urllib.error.HTTPError, match="403"):
            started.call("view", headers=headers)
    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.urlopen(started.origin)
    assert started.origin.startswith("http://127.0.0.1:") and started.call("view", headers={"Origin": started.origin})
    assert "Another review" in cli("review", *RAW).err
    assert "overwrite an input" in cli("review", *RAW, "--out", "raw.csv").err
    Path("mine.csv").write_text("id,text\n1,Keep me\n")
    assert "something other than labels" in cli("review", *RAW, "--out", "mine.csv").err


def test_on_a_log_it_serves_refusals_and_a_blind_audit_and_offers_the_refit(review):
    rows = random.Random(0).sample(tickets(700, 1000), 700)
    compiled(rows[:300], embedder="none", risk="0,-10,-3")
    demur.load("compiled", log="log.jsonl").batch(rows[300:])
    started = review("log.jsonl", "--program", "compiled")
    items = started.work(70, team)
    audit, refusals = ([item for item in items if item["asks"][0]["is_blind"] == blind] for blind in (True, False))
    assert len(audit) == 35 and not any(item["asks"][0]["offered"] or item["asks"][0]["similar"] for item in audit)
    assert all("something" in item["columns"][1][1] and item["asks"][0]["offered"] for item in refusals)
    assert [name for name, _ in audit[0]["columns"]] == ["request_id", "question"]
    view = started.until(lambda view: not view["is_learning"])
    assert view["progress"]["headline"].startswith("ok: ")
    assert demur.check("log.jsonl", "compiled", "labels.csv")["measured"]["labels"] == 35
    started.call("write")
    started.until(lambda view: not view["button"]["is_running"])
    assert len(demur.load("compiled").chain.answer.index.ids) == 4 + 370


def test_with_several_fields_it_asks_only_for_those_that_need_a_person(review):
    def triaged(count, start=0):
        return [
            row | {"text": f"{row['text']} {(level := ('high', 'low')[n // 4 % 2])}", "level": level}
            for n, row in enumerate(tickets(count, start), start)
        ]

    compiled(triaged(600), embedder="none", risk="1,-3", layout=Layout(answer_column=["label", "level"]))
    demur.load("compiled", log="log.jsonl").batch(triaged(600, 1000))
    started = review("log.jsonl", "--program", "compiled")
    items = started.work(30, lambda item, output: triaged(1, number_of(item))[0][output])
    asked = {(item["asks"][0]["is_blind"], *(ask["output"] for ask in item["asks"])) for item in items}
    assert asked == {(True, "label", "level"), (False, "label")} and started.call("view")["button"] is None
    assert demur.check("log.jsonl", "compiled", "labels.csv")["fields"]["level"]["measured"]["labels"] == 15


@pytest.mark.skipif(not BROWSER, reason="needs Chromium on the PATH, as .ci/run installs it")
def test_the_page_works_from_the_keyboard_and_text_stays_text(review):
    from playwright.sync_api import expect, sync_playwright

    rows = pandas.read_csv("raw.csv")
    rows.assign(text="=" + rows.text + MARKUP).to_csv("raw.csv", index=False)
    Path("teams.json").write_text(json.dumps(dict.fromkeys(LABELS, MARKUP)))
    started, requests, complaints = review(*RAW), [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error))
        page.goto(started.address)
        expect(page.locator("#row")).to_contain_text(MARKUP)

        def does(keys, typed="", saved=0):
            page.keyboard.type(typed)
            for key in keys:
                page.keyboard.press(key)
            expect(page.locator("#saved")).to_contain_text(f"{saved} saved")
            return pandas.read_csv("labels.csv").truth.tolist() if saved else []

        first = page.locator("#options b").first.inner_text()
        assert does(["1"], saved=1) == [first]
        assert does(["Enter"], "LEG", 2)[-1] == "legal"
        shown = page.locator("#row").inner_text()
        assert does(["ArrowRight"], saved=3)[-1] == "skip"
        assert does(["ArrowLeft"], saved=2) == [first, "legal"] and page.locator("#row").inner_text() == shown
        assert does(["Enter"], "=garden", 2) == [first, "legal"], "a slip makes no label"
        assert does(["ArrowDown", "Enter"], saved=3)[-1] == "'=garden"
        expect(page.locator("#options")).to_contain_text("=garden")
        assert page.title() == "demur review" and not page.locator("#planted, img").count()
    assert not complaints and all(url.startswith(started.origin) for url in requests)
