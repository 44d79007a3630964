"""A log as a table of scores, in a random order that does not depend on the file's."""

import zlib

import numpy as np

from demur.data.logs import Log
from demur.data.model_logs import ModelLog
from demur.data.repeats import Repeats
from demur.errors import InputError
from demur.models.costs import Costs
from demur.optimize.calibration.table import Table
from demur.programs.scores import NONE, Scores
from demur.question import MAX_LABELS, fold

ROWS_A_LABEL = 5  # on average, at least: with fewer, the answers are free text


def labels_of(answers: np.ndarray | None, truths: np.ndarray | None) -> tuple[str, ...]:
    """The labels, if the answers are a few of them. Those that differ only in case or spacing are one."""
    if answers is None:
        return ()
    given = sorted({*answers.ravel(), *(() if truths is None else truths)} - {""})
    labels = tuple({fold(label): label for label in given}.values())
    return labels if 1 < len(labels) <= min(MAX_LABELS, answers.size / ROWS_A_LABEL) else ()


def plain_table(raw: np.ndarray, right: np.ndarray, repeats: Repeats | None = None) -> Table:
    """Rows that are in random order already."""
    rows, groups = len(raw), repeats or Repeats.none(len(raw))
    asked, free, unknown = np.ones((rows, 1), bool), np.zeros((rows, 1)), np.full(rows, NONE)
    return Table((Scores.logged(raw),), asked, free, right[:, None], unknown, groups.question, groups.frequent)


def table_of_log(log: Log, labels: tuple[str, ...] = ()) -> Table:
    if not labels and not log.repeats:
        return plain_table(*shuffled(log))
    guess = _numbers(log.answers, labels) if labels else np.zeros(len(log.correct), int)
    order, repeats = _by_question(log, log.repeats or Repeats.none(len(guess)), guess)
    raw, right, guess = log.confidences[order], log.correct[order], guess[order]
    if not labels:
        return plain_table(raw, right, repeats)
    truth = _truth(None if log.truths is None else log.truths[order], guess[:, None], right[:, None], labels)
    scores, is_right = Scores.logged(raw, guess, len(labels)), np.arange(len(labels)) == truth[:, None]
    asked, free = np.ones((len(raw), 1), bool), np.zeros((len(raw), 1))
    return Table((scores,), asked, free, is_right, truth, repeats.question, repeats.frequent, has_labels=True)


def table_of_models(log: ModelLog, costs: Costs, labels: tuple[str, ...] = ()) -> Table:
    if costs.in_dollars:
        raise InputError("A log holds no tokens, so give each model's cost as --model-cost NAME=COST.")
    rows, models = log.confidences.shape
    guess = np.tile(np.arange(models), (rows, 1))
    if log.answers is not None:  # a candidate goes by its label, or else by the first model that gave it
        folded = np.vectorize(fold, otypes=[object])(log.answers)
        guess = _numbers(log.answers, labels) if labels else (folded[:, :, None] == folded[:, None, :]).argmax(axis=2)
    ran = np.isfinite(log.confidences)
    truth = _truth(log.truths, guess, log.correct, labels) if labels else np.full(rows, NONE)
    right = np.arange(len(labels) or models) == truth[:, None]
    right[np.nonzero(ran)[0], guess[ran]] = log.correct[ran]
    numbers = np.unique(log.ids, return_inverse=True)[1]
    seed = zlib.crc32(np.nan_to_num(log.confidences).astype("<f8").tobytes())
    repeats = Repeats.of(np.random.default_rng(seed).permutation(numbers.max() + 1)[numbers])
    scores = tuple(Scores.logged(log.confidences[:, at], guess[:, at], len(labels)) for at in range(models))
    asked, charges = np.ones_like(ran), np.tile([costs.of_a_call(model) for model in log.models], (rows, 1))
    kinds = bool(labels), log.answers is not None
    table = Table(scores, asked, charges, right, truth, repeats.question, repeats.frequent, *kinds)
    return table[np.argsort(repeats.question, kind="stable")]


def _numbers(texts: np.ndarray | None, labels: tuple[str, ...]) -> np.ndarray:
    """An empty cell gets the first label's: it is the answer of a call that failed."""
    places = {fold(label): place for place, label in enumerate(labels)}
    return np.asarray(np.vectorize(lambda text: places.get(fold(text), 0), otypes=[int])(texts))


def _truth(truths: np.ndarray | None, guess: np.ndarray, right: np.ndarray, labels: tuple[str, ...]) -> np.ndarray:
    """Without true labels, a right answer still shows the truth."""
    if truths is not None:
        return _numbers(truths, labels)
    return np.where(right.any(axis=1), guess[np.arange(len(guess)), right.argmax(axis=1)], NONE)


def shuffled(log: Log) -> tuple[np.ndarray, np.ndarray]:
    """The confidences and the results. Sorting a log changes nothing."""
    hits, misses = np.sort(log.confidences[log.correct]), np.sort(log.confidences[~log.correct])
    raw = np.concatenate([hits, misses])
    order = _generator(raw, len(hits)).permutation(len(raw))
    return raw[order], order < len(hits)


def _by_question(log: Log, repeats: Repeats, guess: np.ndarray) -> tuple[np.ndarray, Repeats]:
    """An order with each question's rows together, the questions numbered in turn, and the frequent ones last."""
    by_content = np.lexsort((guess, log.correct, log.confidences))
    raw, right, repeats = log.confidences[by_content], log.correct[by_content], repeats[by_content]
    totals = [np.bincount(repeats.question, weights) for weights in (guess[by_content], None, raw, right)]
    places = np.empty(len(totals[0]), dtype=int)
    places[np.lexsort(totals)] = _generator(raw, int(right.sum())).permutation(len(places))
    numbers = np.unique(places[repeats.question] + repeats.frequent * len(places), return_inverse=True)[1]
    order = np.argsort(numbers, kind="stable")
    return by_content[order], Repeats(numbers, repeats.frequent)[order]


def _generator(raw: np.ndarray, hits: int) -> np.random.Generator:
    """With one seed for all logs, the same rows would always be set aside: at some sizes, mostly errors."""
    return np.random.default_rng([zlib.crc32(raw.astype("<f8").tobytes()), hits])
