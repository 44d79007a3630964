"""Choose how a memory reads, by the calibrated log-likelihood of rows that are held out in turn."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_expit, log_softmax

from demur.data.repeats import independent_rows
from demur.optimize.calibration.choice import beats
from demur.optimize.memory.ridge import Examples, Solution
from demur.programs.mix import (
    COLUMN,
    NEIGHBOURS,
    OPENING,
    OPENING_CHARACTERS,
    WHOLE,
    Comparer,
    Embed,
    Head,
    Mix,
    Part,
    Way,
)
from demur.programs.words import Words
from demur.reports import UsefulColumn

MOST_ROWS, MOST_LABELS = 1500, 150  # that the choice is made on; each mix that is tried costs their cube
LEAST_GAIN = 2.0  # in log-likelihood, for any step away from the default
SHARES_OF_WORDS = (1.0, 0.3, 0.55, 0.8)  # words alone come first, and so win a draw: they need no embedder
SHARES = {"meaning": (0.1, 0.25, 0.45), "words": (0.1, 0.25, 0.45), "category": (0.3, 0.6, 0.85)}
SHARES_OF_NEIGHBOURS, DECAYS = (0.5, 0.8), (0.3, 0.1, 0.02)
RIDGES = (0.5, 1.2)  # one under the default fitted held-out rows better, and earned less
SHARPNESSES, CUTS = (2, 30), (0.1, 0.9)
LONGEST_CATEGORY = 60  # characters, on average
MOST_COLUMNS_TRIED = 30
CLEARLY = 3.0  # standard errors, since many columns may be tried


@dataclass(frozen=True)
class Tried:
    mix: Mix
    fits: np.ndarray  # each row's log-likelihood, when its group is held out
    accuracy: float


class MixSearch:
    """On the first rows of `data`, which must hold no test row."""

    def __init__(self, data: Examples, plain: Mix, embed: Embed | None) -> None:
        """`plain` gives the columns, the heads and any pool."""
        rows = data.rows
        if data.sets is None:
            rows = rows[np.isin(data.answers[rows], list(dict.fromkeys(data.answers[rows].tolist()))[:MOST_LABELS])]
        rows = rows[:MOST_ROWS]
        labels = np.flatnonzero(data.targets(rows).any(axis=0)) if data.sets is None else np.arange(data.labels)
        kept = np.concatenate([labels, rows])  # each label's name is at the label's own place
        self._texts, self._groups = data.texts_at(kept), data.groups[kept]
        self._targets = data.targets(kept)[:, labels]
        self._rows = np.arange(len(kept) - len(rows), len(kept))
        self._worth = independent_rows(data.groups[rows].tolist()) / len(rows)
        self._plain, self._ages = plain, data.ages[kept]
        self._ways = [way for way in _ways_to_read(self._plain, data.texts_at(rows)) if embed or way.by != "meaning"]
        every = replace(self._plain, parts=tuple(Part(*way, 0) for way in self._ways))
        embedded = every.embed(self._texts, embed) if embed else np.zeros((len(kept), 0), np.float32)
        comparer = Comparer(every, self._texts, every.centred(embedded, embedded.mean(axis=0)))
        self._cosines = comparer.of_rows(slice(None))

    def best(self) -> Tried:
        """From the first way alone, each further one takes whatever share helps."""
        words = Way(WHOLE, "words")
        best = self._tried(replace(self._plain, parts=(Part(*self._ways[0], 1.0),)))
        if Way(NEIGHBOURS, "meaning") in self._ways:
            best = self._best_of(
                best, [_with(best.mix, Way(NEIGHBOURS, "meaning"), one) for one in SHARES_OF_NEIGHBOURS]
            )
        if self._ways[0] != words:
            best = self._best_of(best, [_with(best.mix, words, share) for share in SHARES_OF_WORDS])
        for way in (way for way in self._ways if way.view not in (WHOLE, NEIGHBOURS)):
            if best.mix.embedded_views or way.by != "meaning":
                best = self._climbed(best, way)
        best = self._best_of(best, [replace(best.mix, ridge=ridge) for ridge in RIDGES])
        is_new = self._ages[self._rows] == 0
        for decay in DECAYS if is_new.any() and not is_new.all() else ():  # only the new rows show today's labels
            tried = self._tried(replace(best.mix, decay=decay))
            best = tried if self._worth * np.sum((tried.fits - best.fits)[is_new]) > LEAST_GAIN else best
        return replace(best, mix=replace(best.mix, pool=best.mix.pool * (NEIGHBOURS in best.mix.embedded_views)))

    def useful_columns(self, best: Tried, unused: Mapping[str, Mapping[str, str]]) -> list[UsefulColumn]:
        """`unused` holds the cells of other columns, by question."""
        useful: list[UsefulColumn] = []
        varied = [(name, cells) for name, cells in unused.items() if len(set(cells.values())) > 1]
        for name, cells in varied[:MOST_COLUMNS_TRIED]:
            words, way = Words([cells.get(text, "") for text in self._texts]), Way("an unused column", "words")
            self._cosines[way] = words.cosines(words.vectors)
            tried = self._tried(_with(best.mix, way, SHARES["words"][0]))
            if beats(tried.fits, best.fits, self._worth, CLEARLY) and tried.accuracy >= best.accuracy + 0.01:
                useful.append({"column": name, "accuracy_without": best.accuracy, "accuracy_with": tried.accuracy})
        return sorted(useful, key=lambda column: -column["accuracy_with"])

    def _best_of(self, best: Tried, mixes: Iterable[Mix]) -> Tried:
        for tried in map(self._tried, mixes):
            best = tried if self._gain(tried, best) > LEAST_GAIN else best
        return best

    def _climbed(self, start: Tried, way: Way) -> Tried:
        best = start
        for share in SHARES[way.by]:
            tried = self._tried(_with(start.mix, way, share))
            if self._gain(tried, best) <= 0:
                break
            best = tried
        return best if self._gain(best, start) > LEAST_GAIN else start

    def _gain(self, tried: Tried, over: Tried) -> float:
        return self._worth * float(np.sum(tried.fits - over.fits))

    def _tried(self, mix: Mix) -> Tried:
        solution = Solution(mix.kernel(self._cosines), self._targets, mix.ridges(self._ages))
        scores, truth = solution.held_out(self._rows, self._groups), self._targets[self._rows]
        fitted = [
            (_one_label if head.cut is None else _any_labels)(head, scores[:, head.span], truth[:, head.span])
            for head in mix.heads
        ]
        heads, fits, accuracies = zip(*fitted, strict=True)
        return Tried(replace(mix, heads=heads), np.sum(fits, axis=0), fmean(accuracies))


def first_mix(plain: Mix, *, embeds: bool) -> Mix:
    """For rows that are too few to choose by."""
    if not embeds:
        return replace(plain, parts=(Part(WHOLE, "words", 1.0),))
    return _with(plain, Way(NEIGHBOURS, "meaning"), SHARES_OF_NEIGHBOURS[-1]) if plain.pool else plain


def _one_label(head: Head, scores: np.ndarray, truth: np.ndarray) -> tuple[Head, np.ndarray, float]:
    """The head at its best sharpness, each row's log-likelihood there, and the accuracy."""

    def fits(sharpness: float) -> np.ndarray:
        found: np.ndarray = log_softmax(sharpness * scores, axis=1)[truth]
        return found

    sharpness = minimize_scalar(lambda one: -fits(one).mean(), bounds=SHARPNESSES, options={"xatol": 0.05}).x
    accuracy = float(np.mean(scores.argmax(axis=1) == truth.argmax(axis=1)))
    return replace(head, sharpness=round(float(sharpness), 1)), fits(sharpness), accuracy


def _any_labels(head: Head, scores: np.ndarray, truth: np.ndarray) -> tuple[Head, np.ndarray, float]:
    """Likewise, with each label in or out by itself."""
    scores, signs = scores.astype(float), np.where(truth, 1, -1)

    def fits(sharpness: float, cut: float) -> np.ndarray:
        found: np.ndarray = log_expit(signs * sharpness * (scores - cut)).sum(axis=1)
        return found

    sharpness, cut = minimize(lambda one: -fits(*one).mean(), [head.sharpness, head.cut], bounds=[SHARPNESSES, CUTS]).x
    accuracy = float(np.mean(((scores > cut) == truth).all(axis=1)))
    return replace(head, sharpness=round(float(sharpness), 1), cut=round(float(cut), 3)), fits(sharpness, cut), accuracy


def _ways_to_read(mix: Mix, texts: Sequence[str]) -> list[Way]:
    """The longest column is most of the whole text, so only the others are read by themselves."""
    ways = [Way(WHOLE, "meaning"), Way(WHOLE, "words"), *[Way(NEIGHBOURS, "meaning")] * bool(mix.pool)]
    if fmean(len(text) > 1.5 * OPENING_CHARACTERS for text in texts) > 0.2:
        ways.append(Way(OPENING, "words"))
    cells = {COLUMN + name: mix.view(texts, COLUMN + name) for name in mix.columns}
    lengths = {view: fmean(map(len, its)) for view, its in cells.items()}
    for view in sorted(lengths, key=lambda view: -lengths[view])[1:]:
        ways += [Way(view, "words"), Way(view, "meaning")]
        if lengths[view] <= LONGEST_CATEGORY and len(set(cells[view])) <= len(texts) / 2:
            ways.append(Way(view, "category"))
    return ways


def _with(mix: Mix, way: Way, share: float) -> Mix:
    """The other ways make room for it."""
    kept = 1 if way.by == "category" else 1 - share
    parts = (part if part.by == "category" else replace(part, weight=kept * part.weight) for part in mix.parts)
    return replace(mix, parts=(*(part for part in parts if part.weight), Part(*way, share)))
