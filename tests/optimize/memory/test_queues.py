"""Queues as they really are: in other scripts, in columns, in threads, drifting, and with text that fits no label."""

import json
import random
import re
import zlib
from pathlib import Path

import numpy as np
import pandas
import pytest

import demur
from demur.data.near_copies import near_copy_groups
from demur.models.embedder import connect_embedder
from demur.programs.mix import without_markup
from demur.programs.words import Words
from demur.question import joined, parted

from routing import LABELS, compiled, tickets, words

pytestmark = pytest.mark.slow


def filler(rng, count):
    return " ".join("".join(rng.choices("bcdfghklmnprstvz", k=6)) for _ in range(count))


def blind(texts):
    """An embedder that makes nothing of this language."""
    return np.array([np.random.default_rng(zlib.crc32(text.encode())).normal(size=16) for text in texts])


def reads(report):
    return {(part["view"], part["by"]) for part in report["memory"]["reads"]}


def test_words_alone_route_a_script_without_spaces_and_then_no_embedder_is_needed():
    rng, topics = random.Random(0), dict(zip(LABELS, ("请求退款", "包裹未到", "账户被盗", "律师来函"), strict=True))

    def row(n):
        noise = "".join(chr(rng.randrange(0x5000, 0x5040)) for _ in range(12))
        return {"text": noise[:6] + topics[LABELS[n % 4]] + noise[6:], "label": LABELS[n % 4]}

    report = compiled([row(n) for n in range(200)], embedder=blind).report
    assert reads(report) == {("the whole text", "words")} and report["methods"]["compiled"]["S"] > 0.8
    new = [row(n) for n in range(20)]
    assert [one.best_guess for one in demur.load("compiled").batch(r["text"] for r in new)] == [r["label"] for r in new]
    demur.export("compiled", "served")
    required = Path("served/requirements.txt").read_text()
    assert "scipy" in required and "onnxruntime" not in required


def test_a_subject_outweighs_a_body_and_a_useful_column_is_named_and_not_taken():
    rng = random.Random(0)

    def row(n):
        """The body mentions every subject, and the company tells apart the last two labels."""
        label, body = LABELS[n % 4], f"{' '.join(rng.choices(LABELS, k=30))} {filler(rng, 10)}"
        subject = f"{LABELS[min(n % 4, 2)]} {filler(rng, 1)}"
        return {"title": subject, "body": body, "company": f"firm{n % 8}", "mood": filler(rng, 1), "label": label}

    rows, new = [row(n) for n in range(240)], pandas.DataFrame(row(n) for n in range(40))
    report = compiled(rows, layout=demur.Layout(["title", "body"]), risk="1,-2").report
    assert "the column title" in {view for view, _ in reads(report)}
    assert [one["column"] for one in report["memory"]["useful_columns"]] == ["company"]
    assert 0.6 < report["methods"]["compiled"]["accuracy"] < 0.9 and "'company'" in " ".join(report["notes"])
    compiled(rows, layout=demur.Layout(["title", "body", "company"]), risk="1,-2")
    assert (demur.load("compiled", embedder=words).decide(new).best_guess == new.label).mean() > 0.95


def threads(count, vague=1):
    """Each message has two replies that quote it. A vague one says nothing of its label."""
    rng, rows = random.Random(0), []
    for n in range(count):
        label = rng.choice(LABELS)
        message = f"{'something' if rng.random() < vague else label} {filler(rng, 9)}"
        for reply in ("", "Any news? ", "Still waiting. "):
            rows.append({"text": reply + message, "label": label, "thread_id": f"thread {n}"})
    return rows


def test_near_copies_stay_on_one_side_and_the_hopeful_figure_comes_second():
    report = compiled(threads(120)).report
    assert report["near_copies"] == 360 and report["methods"]["compiled"]["accuracy"] < 0.45
    assert report["routing"]["automated"] == 0 and report["if_copies_recur"]["automated"] > 800
    assert "--group-column 'thread_id'" in " ".join(report["notes"])


def test_a_near_copy_of_a_learnt_row_is_answered_though_no_new_question_is():
    rows = threads(120)
    program = compiled(rows).program
    again = program.batch(f"Hello? {row['text']}" for row in rows[::3])
    assert np.mean([one.answer == row["label"] for one, row in zip(again, rows[::3], strict=True)]) > 0.8
    assert not any(
        one.answer for one in program.batch(f"something {filler(random.Random(n), 9)}" for n in range(1, 50))
    )


def test_rows_with_an_empty_group_cell_still_join_their_near_copies():
    rows = [row | {"thread_id": row["thread_id"] * (n % 3 > 0 and n < 90)} for n, row in enumerate(threads(120))]
    assert compiled(rows, group_column="thread_id").report["methods"]["compiled"]["accuracy"] < 0.45


def test_a_question_whose_labels_disagree_is_scored_without_its_thread():
    rng, rows = random.Random(0), []
    for n in range(60):
        label, name = rng.choice(LABELS), f"name{n}x"
        texts = [(f"{name} {filler(rng, 1)}", label), *[(f"{name} thanks", one) for one in (label, label, "other")]]
        rows += [{"text": text, "label": its, "who": n} for text, its in texts]
    assert compiled(rows, group_column="who").report["methods"]["compiled"]["accuracy"] < 0.4


@pytest.mark.parametrize("by_time", [False, True])
def test_a_refit_does_not_learn_the_rows_that_test_it_from_the_old_memory(by_time):
    rng = random.Random(0)
    rows = [{"text": filler(rng, 6), "label": rng.choice(LABELS), "day": n} for n in range(120)]
    compiled(rows, out="old")
    options = {"time_column": "day"} if by_time else {"test_data": rows[:40]}
    report = demur.compile(rows, from_program="old", embedder=words, **options).report
    assert report["methods"]["compiled"]["accuracy"] < 0.7


def test_a_group_column_keeps_together_rows_that_share_only_a_name():
    rng = random.Random(0)
    labels = [rng.choice(LABELS) for _ in range(80)]
    rows = [{"text": f"name{n}x {filler(rng, 1)}", "label": labels[n], "who": n} for n in range(80) for _ in range(4)]
    assert compiled(rows).report["methods"]["compiled"]["accuracy"] > 0.7, "the names give the labels away"
    report = compiled(rows, group_column="who").report
    assert report["methods"]["compiled"]["accuracy"] < 0.45 and report["tested_on"] == "groups"


def test_a_template_that_recurs_counts_as_the_win_that_it_is():
    alerts = [{"text": f"Alert: the disk of host db{n} is {n % 97}% full again", "label": "legal"} for n in range(150)]
    report = compiled([*threads(50), *alerts], risk="1,-3").report
    assert report["near_copies"] == 150 and 350 < report["routing"]["automated"] < 650


def test_a_time_column_tests_on_the_newest_rows_and_then_learns_them():
    rows = [row | {"created_at": f"2026-{1 + n // 28:02}-{1 + n % 28:02}"} for n, row in enumerate(tickets(320))]
    for row in rows[240:]:  # the teams swap their work
        row["label"] = LABELS[LABELS.index(row["label"]) - 1]
    random.Random(0).shuffle(rows)
    assert "--time-column 'created_at'" in " ".join(compiled(rows).report["notes"])
    result = compiled(rows, time_column="created_at")
    assert set(pandas.read_csv("compiled/predictions.csv").id) == {f"T{n}" for n in range(240, 320)}
    assert result.report["methods"]["compiled"]["accuracy"] < 0.2
    assert result.report["methods"]["compiled"]["interval"][1] > -2, "the next stretch may be like the earlier ones"
    assert len(result.program.chain.answer.index.ids) == 4 + 320 == 4 + len(result.program.fitted_on)


def test_no_choice_sees_the_test_rows_that_the_memory_learns(monkeypatch):
    from demur.optimize import selection
    from demur.optimize.memory import learn

    seen, search, stack = [], learn.MixSearch, selection.Table.of_results
    monkeypatch.setattr(learn, "MixSearch", lambda data, *rest: seen.extend(data.ids) or search(data, *rest))

    def watched(results, *rest):
        if not seen[-1].startswith("calibrated"):  # later tables only describe the labels
            seen.extend([*(result.question.id for result in results[0]), "calibrated"])
        return stack(results, *rest)

    monkeypatch.setattr(selection.Table, "of_results", watched)
    program = compiled(tickets(200)).program
    tested = set(pandas.read_csv("compiled/predictions.csv").id)
    assert len(seen) > 240 and tested.isdisjoint(seen) and tested < set(program.chain.answer.index.ids)


@pytest.mark.parametrize("cap", [None, 0.1])
def test_text_unlike_any_row_goes_to_a_person_however_sure_the_memory_has_been(cap):
    program = compiled(tickets(300, vague=0), risk="0,-10,-3", max_error=cap).program
    odd = program.batch(["qwpfk", "who won the football last night", "..."])
    assert {one.action for one in odd} == {"refuse"} and program("item 901 about fraud fraud-1").answer == "fraud"


def test_on_the_real_embedder_unknown_scripts_are_not_alike_and_styles_are_not_read():
    style = "".join(f".c{n}{{margin:0;padding:{n}px;font-family:Arial}}" for n in range(60))
    page = f"<html><head><style>{style}</style></head><body><p>{{}}</p></body></html>".replace("{}", "TEXT")
    texts = {"billing": "I was charged twice for my {}", "delivery": "The parcel with my {} never came"}
    things = re.findall(r"\w+", "lamp desk sofa chair kettle phone shirt coat book bike rug clock bed fan pot mug")
    rows = [{"text": text.format(thing), "label": label} for label, text in texts.items() for thing in things]
    rows += [{"text": page.replace("TEXT", row["text"] + "!"), "label": "billing"} for row in rows[:5]]
    rows += [{"text": "ขอคืนเงิน" + "ค่ะ" * n, "label": "billing"} for n in range(5)]
    result = compiled(rows, embedder=None, risk="0,-10,-3")
    mail, thai, emoji = result.program.batch([page.replace("TEXT", "My parcel never came"), "พัสดุไม่มา", "📦🔥"])
    assert mail.best_guess == "delivery" and thai.action == emoji.action == "refuse"
    embedder = connect_embedder()
    assert not embedder(["พัสดุไม่มา", "📦🔥"]).any() and embedder.unread(["ไม่มา", "hello"]) == (0.5, 0)


def test_one_row_too_long_for_a_provider_does_not_stop_the_compile_and_is_quoted_in_short():
    def limited(texts):
        assert max(map(len, texts)) < 32_000 and all(texts)
        return words([text[:200] for text in texts])

    long = "item 7 about legal legal-1 " + "log line " * 9000
    decision = compiled([*tickets(60), {"text": long, "label": "legal"}], embedder=limited).program(long)
    assert decision.nearest[0]["text"].endswith("…") and len(json.dumps(decision.as_dict())) < 3000


def test_markup_goes_and_text_that_only_mentions_it_stays():
    assert without_markup("<html><style>p{a:b}</style><p>Caf&eacute; shut</p></html>") == "Café shut"
    assert without_markup("Why is <div> red if a < b?") == "Why is <div> red if a < b?"


def test_a_question_falls_into_its_columns_again_whatever_they_quote():
    cells = {"title": "Re: x", "body": "You wrote\n\nTitle: old\n\nCompany: none", "company": "Acme"}
    assert parted(joined(cells), list(cells)) == cells
    assert parted(joined(cells | {"title": ""}), list(cells))["company"] == "Acme"


def test_words_that_no_row_has_make_a_text_less_like_every_row():
    known = Words(["the printer is broken", "reset my password"])
    same, diluted, other = known.cosines(known.read(["The  PRINTER is broken", "the printer is broken zzz qqq", "→"]))
    assert same[0] == pytest.approx(1) and 0.5 < diluted[0] < 0.9 and not other.any()


def test_near_copies_are_quotes_and_other_numbers_and_not_a_shared_signature():
    rng, signature = random.Random(0), " Sent from my phone, so please excuse any slips of the thumb"
    texts = [filler(rng, 8) + signature for _ in range(300)]
    texts += [f"any news? > {texts[0]}", "where is my order a-1234 of last week", "where is my order b-77 of last week"]
    groups = near_copy_groups(texts)
    assert groups[0] == groups[300] and groups[301] == groups[302] and len(set(groups.tolist())) == 301
