from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from demur import Question, Task
from demur.data.dataset import Dataset, load_dataset
from demur.data.split import Sizes, split

from scripted import item, items, write_items

EVERYTHING = Sizes(10**6, 10**6, 10**6)


@pytest.mark.slow
@given(st.integers(0, 2**31), st.lists(st.integers(0, 29), max_size=60))
def test_duplicates_stay_on_one_side(seed, repeats):
    rows = items(30)
    twins = [Question(rows[n].question.upper(), rows[n].choices[::-1], rows[n].answer, str(n)) for n in repeats]
    parts = split(Dataset("d", Task(), rows + twins), EVERYTHING, seed)
    sides = [{q.id for q in side} for side in (parts.train, parts.validation, parts.test)]
    assert all(sides) and sum(map(len, sides)) == 30


def test_the_split_is_stratified_and_ignores_the_order_of_the_file():
    rows = [{"text": f"t{n}", "label": "rare" if n < 20 else "common", "id": n} for n in range(200)]
    parts = split(load_dataset(rows), EVERYTHING, 3)
    assert parts == split(load_dataset(rows[::-1]), EVERYTHING, 3) != split(load_dataset(rows), EVERYTHING, 4)
    assert Counter(q.answer for q in parts.test) == {"common": 72, "rare": 8}


def test_given_test_questions_are_never_fitted_on(data, tmp_path):
    parts = split(load_dataset(data, write_items(tmp_path / "test.jsonl", 20, 90)), EVERYTHING, 0)
    assert (parts.overlap, len(parts.test)) == (10, 20)
    assert max(int(q.id) for q in parts.train + parts.validation) == 89


def test_rare_labels_have_their_share_of_every_split_and_of_every_cut():
    labels = [f"common {n % 5}" for n in range(1700)] + [f"rare {n // 4}" for n in range(300)]
    task = Task(labels=dict.fromkeys(labels, ""))
    tickets = Dataset("d", task, [Question(f"t{n}", answer=label) for n, label in enumerate(labels)])
    splits = [split(tickets, Sizes(60, 150, 200), seed, 200) for seed in range(30)]
    for part in ("train", "validation", "test", "certify"):
        for cut in (30, None):
            rare = [row.answer.startswith("rare") for parts in splits for row in getattr(parts, part)[:cut]]
            assert np.mean(rare) == pytest.approx(0.15, abs=0.03), (part, cut)


@pytest.mark.parametrize("seed", range(3))
def test_a_frequent_question_has_its_share_of_the_test_and_steers_nothing(seed):
    parts = split(Dataset("d", Task(), items(1500, 1) + [item(0)] * 250), Sizes(24, 150, 200), seed, 300)
    for cut in (50, 200):
        assert parts.test[:cut].count(item(0)) == pytest.approx(cut / 7, abs=1.5)
    assert item(0) not in parts.train + parts.validation + parts.certify and parts.frequent == {item(0): 1 / 7}


def test_where_every_question_recurs_a_split_spends_its_rows_on_distinct_ones():
    parts = split(Dataset("d", Task(), items(500) * 10), Sizes(10, 100, 150), 0)
    assert [len(set(rows)) for rows in (parts.train, parts.validation, parts.test)] == [10, 100, 150]


def test_ordinary_repeats_weigh_as_they_occur():
    data = Dataset("d", Task(), items(1000) + items(500) * 2)
    tested = [row for seed in range(10) for row in split(data, Sizes(10, 50, 100), seed).test]
    assert np.mean([int(row.id) < 500 for row in tested]) == pytest.approx(0.75, abs=0.04)
