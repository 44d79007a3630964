"""Split once, by seed, into train, validation and test, and a fourth split for caps."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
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
AGREED_FROM = 0.95  # the share of a question's copies that have one label

Group = list[Question]  # the copies of one question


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

    @property
    def sizes(self) -> Sizes:
        return Sizes(len(self.train), len(self.validation), len(self.test))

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
    validation_rows: Sequence[Question] | None = None,
) -> Split:
    """Copies of a question stay on one side, and the first rows of a split, however many, are a fair sample.

    A frequent question would decide the score by the side that it fell on. So it steers neither the search nor the
    calibrator, and is in the test split at its share of the rows. The fourth split has up to `most_to_certify` rows,
    or up to `if_spare` where no other split wants them. A memory wants them all. `validation_rows` are those of the
    dataset's that the user set aside for that.
    """
    task, groups = dataset.task, shuffled_groups(dataset.questions, dataset.task, seed, dataset.weights)
    held_out = set(map(task.digest, dataset.held_out or ()))
    overlap = sum(len(group) for group in groups if held_out and task.digest(group[0]) in held_out)
    flags = are_frequent([len(group) for group in groups])
    frequent = [group for group, is_frequent in zip(groups, flags, strict=True) if is_frequent]
    groups = [group for group, is_frequent in zip(groups, flags, strict=True) if not is_frequent]
    fourth, set_aside = max(most_to_certify, if_spare), set(map(task.digest, validation_rows or ())) - held_out
    given = [group for group in groups if set_aside and task.digest(group[0]) in set_aside]
    groups = [group for group in groups if not set_aside or task.digest(group[0]) not in set_aside]
    if dataset.held_out is None:
        wanted = most.train + fourth + (0 if given else most.validation)
        rows, spare = max(sum(map(len, groups)), 1), 0 if for_memory else len(groups) - wanted
        tested = _take(groups, min(most.test, max(round(TEST_SHARE * len(groups)), spare)))
        test = in_traffic_order(tested, _thinned(frequent, sum(map(len, tested)) / rows, seed))
    else:
        test = in_traffic_order(shuffled_groups(dataset.held_out, task, seed))
        groups = [group for group in groups if task.digest(group[0]) not in held_out]
    needed = FEWEST_QUESTIONS - round(TEST_SHARE * FEWEST_QUESTIONS)
    if len(groups) + len(given) < needed or not test:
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
    rows_used = Split(train, validation, test[: most.test], overlap, certify, shares)
    if not for_memory:
        return rows_used
    unseen = held_out | set(map(task.digest, certify))
    learnable = (*judged, *shown, *groups, *(() if dataset.held_out is None else frequent))
    known, disputed = sort_by_agreement([g for g in learnable if not unseen or task.digest(g[0]) not in unseen], seed)
    return replace(rows_used, known=known, disputed=disputed) if known else replace(rows_used, known=disputed)


def sort_by_agreement(groups: Sequence[Group], seed: int) -> tuple[list[Question], list[Question]]:
    """A copy of each question whose labels agree, and a random copy of each of the others.

    A memory that learnt one label for the latter would give it with confidence whenever the question came again.
    """
    agreed, disputed = list[Question](), list[Question]()
    for group in groups:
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
    """Groups of duplicates, in an order that depends on the seed and not on the order of the file."""
    by_digest = defaultdict(list)
    for question in questions:
        by_digest[task.digest(question)].append(question)
    strata = defaultdict(list)
    for digest in sorted(by_digest, key=lambda digest: _draw(seed, digest)):
        first = by_digest[digest][0]
        is_heavy = weights and weights.get(first, 1) > HEAVY  # a few such rows stand for much of the traffic
        strata[HEAVY if is_heavy else first.answer if task.labels else None].append(by_digest[digest])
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
