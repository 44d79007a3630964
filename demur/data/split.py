"""Split once, by seed, into train, validation and test, and a fourth split for caps."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from demur.data.dataset import Dataset
from demur.data.repeats import are_frequent
from demur.errors import InputError
from demur.question import Question, Task

HEAVY = 2  # times the mean weight of the rows that `demur label` drew
FEWEST_QUESTIONS = 10
TEST_SHARE = 0.4  # and whatever the other splits have no use for
TRAIN_SHARE = 0.2  # of what the test split leaves
CERTIFY_SHARE = 0.6  # at most, of what the train split then leaves
NEWEST_SHARE, NEWEST_WITH_A_CAP = 0.25, 0.4  # held out by time; a longer stretch would be met by a staler program
AGREED_FROM = 0.95  # the share of a question's copies that have one label

Group = list[Question]  # the copies of one question, its near copies, or a thread


@dataclass(frozen=True)
class Sizes:
    train: int
    validation: int
    test: int


@dataclass(frozen=True)
class Split:
    train: list[Question]
    validation: list[Question]
    test: list[Question]
    overlap: int = 0  # rows left out of fitting because the given test split has them too
    certify: list[Question] = field(default_factory=list)  # for the caps: never seen by the search
    frequent: Mapping[Question, float] = field(default_factory=dict)  # each one's share of all rows
    known: list[Question] = field(default_factory=list)  # for a memory: one of each question that may be learnt from
    disputed: list[Question] = field(default_factory=list)  # likewise, where its copies disagree: only to calibrate on
    later: list[Question] = field(default_factory=list)  # the newest rows, which a memory learns once it is tested
    learns_test: bool = False  # whether `known` has the test rows, so that each must be held out to be scored
    learns_certify: bool = False  # likewise
    old: list[Question] = field(
        default_factory=list
    )  # in a refit: those of the known rows that are not new, nor certify

    @property
    def sizes(self) -> Sizes:
        return Sizes(len(self.train), len(self.validation), len(self.test))

    @property
    def judging(self) -> list[Question]:
        """The rows that a memory learns, though they test it or its cap."""
        return [*self.test * self.learns_test, *self.certify * self.learns_certify]

    def tested(self, task: Task) -> Callable[[Question], bool]:
        """Whether a known row is a test row, or in a group with one. No choice may see those."""
        names = {name for row in self.judging for name in (task.digest(row), task.group_of(row))}
        return lambda row: bool(names) and (row.group in names or task.digest(row) in names)

    def cut(self, sizes: Sizes) -> "Split":
        train, validation = self.train[: sizes.train], self.validation[: sizes.validation]
        return replace(self, train=train, validation=validation, test=self.test[: sizes.test])


def split(
    dataset: Dataset,
    most: Sizes,
    seed: int,
    most_to_certify: int = 0,
    *,
    if_spare: int = 0,
    for_memory: bool = False,
    learns_certify: bool = False,
    validation_rows: Sequence[Question] | None = None,
) -> Split:
    """Copies of a question stay on one side, and the first rows of a split, however many, are a fair sample.

    A frequent question would decide the score by the side that it fell on. So it steers neither the search nor the
    calibrator, and is in the test split at its share of the rows. The fourth split has up to `most_to_certify` rows,
    or up to `if_spare` where no other split wants them. A memory wants them all. `validation_rows` are those of the
    dataset's that the user set aside for that.
    """
    is_timed = dataset.questions[0].time is not None and dataset.held_out is None
    if is_timed:
        dataset, newest_to_certify = _by_time(dataset, most.test, most_to_certify, seed)
        most_to_certify = 0
    task, groups = dataset.task, shuffled_groups(dataset.questions, dataset.task, seed, dataset.weights)
    # By time, a question that comes again later is one that really recurs.
    held_out = {
        name for row in dataset.held_out or () if not is_timed for name in (task.digest(row), task.group_of(row))
    }

    def is_held_out(row: Question) -> bool:
        return bool(held_out) and (row.group in held_out or task.digest(row) in held_out)

    overlap = sum(map(is_held_out, dataset.questions))
    flags = [
        is_frequent and len(set(map(task.digest, group))) == 1
        for group, is_frequent in zip(groups, are_frequent(list(map(len, groups))), strict=True)
    ]
    frequent = [group for group, is_frequent in zip(groups, flags, strict=True) if is_frequent]
    groups = [group for group, is_frequent in zip(groups, flags, strict=True) if not is_frequent]
    fourth, set_aside = max(most_to_certify, if_spare), set(map(task.digest, validation_rows or ())) - held_out
    given = [group for group in groups if set_aside and task.digest(group[0]) in set_aside]
    groups = [group for group in groups if not set_aside or task.digest(group[0]) not in set_aside]
    tested: list[Group] = []
    if dataset.held_out is None:
        wanted = most.train + fourth + (0 if given else most.validation)
        rows, spare = max(sum(map(len, groups)), 1), 0 if for_memory else len(groups) - wanted
        tested = _take(groups, min(most.test, max(round(TEST_SHARE * len(groups)), spare)))
        test = in_traffic_order(tested, _thinned(frequent, sum(map(len, tested)) / rows, seed))
    else:
        test = in_traffic_order(shuffled_groups(dataset.held_out, task, seed))
        groups = [kept for group in groups if (kept := [row for row in group if not is_held_out(row)])]
    needed = FEWEST_QUESTIONS - round(TEST_SHARE * FEWEST_QUESTIONS)
    if len(groups) + len(given) < needed or not test:
        if any(row.group for row in dataset.questions) and len(set(map(task.digest, dataset.questions))) > 2 * needed:
            raise InputError(
                f"The rows of {dataset.name} fall into too few groups of near copies or of --group-column to split. "
                "Name a --group-column with more values, such as the rows' ids."
            )
        raise InputError(
            f"{dataset.name} is too small: compiling needs {FEWEST_QUESTIONS} distinct questions, {needed} of them "
            "outside the test split. Expect useful figures from about 300."
        )
    shown = _take(
        groups,
        min(most.train, round((1 - CERTIFY_SHARE * bool(most_to_certify) if given else TRAIN_SHARE) * len(groups))),
    )
    reserved = min(most_to_certify, int(CERTIFY_SHARE * len(groups)))
    judged = given or _take(groups, min(most.validation, len(groups) - reserved))
    # From the far end, so that asking for a cap leaves the other splits as they were wherever there is data to spare.
    certify = in_traffic_order(groups[::-1])[:fourth] if fourth else []
    shares = {copy: count / len(dataset.questions) for group in frequent for copy, count in _by_answer(group).items()}
    train, validation = [group[0] for group in shown], in_traffic_order(judged)[: most.validation]
    if any(row.thread for row in test) and not is_timed:  # two threads may hold the same text
        in_test = set(map(task.digest, test))
        train, validation = (
            [row for row in part if task.digest(row) not in in_test] or part for part in (train, validation)
        )
    rows_used = Split(train, validation, test[: most.test], overlap, newest_to_certify if is_timed else certify, shares)
    if not for_memory:
        return rows_used
    unseen = (
        set()
        if is_timed or learns_certify
        else {name for row in certify for name in (task.digest(row), task.group_of(row))}
    )
    learnable = [row for group in (*judged, *tested, *frequent, *shown, *groups) for row in group]
    learnable = [row for row in learnable if not is_held_out(row)]
    if unseen:
        learnable = [row for row in learnable if row.group not in unseen and task.digest(row) not in unseen]
    known, disputed = sort_by_agreement(learnable, task, seed)
    later = sort_by_agreement([*test, *newest_to_certify], task, seed)[0] if is_timed else []
    rows_used = replace(rows_used, later=later, learns_test=dataset.held_out is None)
    rows_used = replace(rows_used, learns_certify=learns_certify and not is_timed)
    return replace(rows_used, known=known or disputed, disputed=disputed if known else [])


def _by_time(dataset: Dataset, most_tested: int, most_to_certify: int, seed: int) -> tuple[Dataset, list[Question]]:
    """The newest rows become the test split, less those that certify a cap. A named group goes by its newest row."""
    named = [row for row in dataset.questions if row.thread]
    latest = {row.group: row.time for row in sorted(named, key=lambda row: row.time or 0)}
    times = [latest.get(row.group, row.time) or 0 for row in dataset.questions]
    share = NEWEST_WITH_A_CAP if most_to_certify else NEWEST_SHARE
    since = sorted(times)[-max(min(round(share * len(times)), most_tested + most_to_certify), 1)]
    earlier = [row for row, time in zip(dataset.questions, times, strict=True) if time < since]
    newest = [row for row, time in zip(dataset.questions, times, strict=True) if time >= since]
    if not earlier:
        raise InputError("Most rows have the same time, so --time-column cannot tell the newest from the others.")
    groups = shuffled_groups(newest, dataset.task, seed, dataset.weights)
    certify = in_traffic_order(_take(groups, min(most_to_certify, int(CERTIFY_SHARE * len(groups)))))
    return replace(dataset, questions=earlier, held_out=in_traffic_order(groups)), certify


def sort_by_agreement(rows: Sequence[Question], task: Task, seed: int) -> tuple[list[Question], list[Question]]:
    """A copy of each question whose labels agree, and a random copy of each of the others.

    A memory that learnt one label for the latter would give it with confidence whenever the question came again.
    """
    copies = defaultdict(list)
    for row in rows:
        copies[task.digest(row)].append(row)
    agreed, disputed = list[Question](), list[Question]()
    for group in copies.values():
        commonest, count = max(_by_answer(group).items(), key=lambda counted: counted[1])
        if count >= AGREED_FROM * len(group):
            agreed.append(commonest)
        else:
            ordered = sorted(group, key=lambda row: str(row.answer))
            disputed.append(ordered[int(_draw(seed, f"copy {len(disputed)}") * len(group))])
    return agreed, disputed


def shuffled_groups(
    questions: Sequence[Question], task: Task, seed: int, weights: Mapping[Question, float] | None = None
) -> list[Group]:
    """The rows by group, in an order that depends on the seed and not on the order of the file."""
    by_name = defaultdict(list)
    for question in questions:
        by_name[task.group_of(question)].append(question)
    strata = defaultdict(list)
    for name in sorted(by_name, key=lambda name: _draw(seed, name)):
        first = by_name[name][0]
        is_heavy = weights and weights.get(first, 1) > HEAVY  # a few such rows stand for much of the traffic
        strata[HEAVY if is_heavy else first.answer if task.labels else None].append(by_name[name])
    # Each label is spaced evenly from a random start, so every stretch of the order holds its fair share of it.
    starts = {label: _draw(seed, f"label {label}") for label in strata}
    placed = [
        ((rank + starts[label]) / len(stratum), group)
        for label, stratum in strata.items()
        for rank, group in enumerate(stratum)
    ]
    return [group for _, group in sorted(placed, key=lambda position: position[0])]


def in_traffic_order(*shuffles: Sequence[Group]) -> list[Question]:
    """The rows, with each question's copies spaced evenly, so that any stretch holds its fair share of them."""
    placed = [
        ((copy + (rank + 0.5) / len(groups)) / len(group), row)
        for groups in shuffles
        for rank, group in enumerate(groups)
        for copy, row in enumerate(group)
    ]
    return [row for _, row in sorted(placed, key=lambda position: position[0])]


def _thinned(groups: Sequence[Group], share: float, seed: int) -> list[Group]:
    """That share of each group's copies, on average, taken from all along it."""
    counts = [math.floor(share * len(group) + _draw(seed, f"copies {n}")) for n, group in enumerate(groups)]
    return [[group[n * len(group) // k] for n in range(k)] for group, k in zip(groups, counts, strict=True)]


def _by_answer(group: Group) -> dict[Question, int]:
    """People label one question in several ways: a copy for each, and how many there are like it."""
    alike = defaultdict(list)
    for row in group:
        alike[row.answer].append(row)
    return {rows[0]: len(rows) for rows in alike.values()}


def _draw(seed: int, name: str) -> float:
    return int.from_bytes(hashlib.sha256(f"{seed} {name}".encode()).digest()[:6]) / 256**6


def _take(groups: list[Group], count: int) -> list[Group]:
    """Remove groups from the front."""
    taken = groups[:count]
    del groups[:count]
    return taken
