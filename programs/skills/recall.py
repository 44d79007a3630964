"""The first skill done another way: a memory answers from the labelled rows, with no call."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress, repeat
from typing import Any

import dspy
import numpy as np

from demur.errors import InputError, ModelError
from demur.models.embedder import FIRST, NO_EMBEDDER, OWN, Embedder, EmbedderLike, Recipe, connect_embedder, named
from demur.models.hosted_embedder import Access, Rejected, share_addresses
from demur.models.purse import Purse
from demur.models.several import Addresses
from demur.programs.decision import Guess
from demur.programs.handover import MEMORY
from demur.programs.index import BLOCK, Index, Matches, by_row
from demur.programs.once import once
from demur.programs.scores import FAMILIARITY
from demur.question import MAX_LABELS, Task, as_set

Recalled = tuple[str, dict[str, float], dict[str, float]]  # an answer, raw probabilities, and signals


class Recall(dspy.Module):
    """Its guesses bring a raw probability for each label, signals of how near the question is, and the nearest rows."""

    block = 2 * BLOCK  # questions that are worth reading ahead
    access = Access()  # to its embedder, if that is hosted

    def __init__(self, task: Task, index: Index, embedder_name: str, recipe: Recipe = FIRST) -> None:
        super().__init__()
        self.task, self.index, self.embedder_name, self.recipe = task, index, embedder_name, recipe
        self.head = next(head for head in index.mix.heads if head.output == task.output)
        self.embedder: Embedder | None = None  # connected on first use
        self.tested: frozenset[str] = frozenset()  # digests of the rows that it learnt, and that no choice saw
        self.reserved: list[tuple[str, str, str]] = []  # id, text and label of those that certified a cap, for a refit

    def forward(self, question: str, choices: list[str]) -> Guess:
        return self.recall([question])[0]

    def recall(self, texts: Sequence[str]) -> list[Guess]:
        key = self.task.output and (MEMORY, *texts)
        try:
            return self.guesses(once(key, lambda: self.index.match(texts, self.embedder or self.connect())))
        except Rejected as error:
            if self.access.purse:
                raise
            raise dspy.DSPyError(str(error)) from None  # an application refuses, as it does when its model fails

    def guess_each(self, texts: Sequence[str]) -> dict[str, Guess]:
        """Reading texts together is several times as fast as one by one."""
        try:
            return dict(zip(texts, self.recall(texts), strict=True)) if texts else {}
        except dspy.DSPyError:  # each text will then fail on its own, and be counted
            return {}

    def guesses(self, matches: Matches) -> list[Guess]:
        matches, labels = matches.of(self.head), list(self.task.vocabulary)
        found = (self._sets if self.task.tags else self._tops)(matches, labels)
        nearest = map(self._nearest, matches.nearest.tolist(), matches.cosines.tolist(), repeat(labels))
        return [
            Guess(answer, "", shares, rows, MEMORY, signals=signals)
            for (answer, shares, signals), rows in zip(found, nearest, strict=True)
        ]

    def _tops(self, matches: Matches, labels: Sequence[str]) -> Iterator[Recalled]:
        for scores, shares, signals in zip(matches.scores, self._shares(matches), matches.signals, strict=True):
            top = int(scores.argmax())
            likeliest = [*np.argsort(-shares, kind="stable")[:MAX_LABELS].tolist(), top]
            named = dict(zip((labels[place] for place in likeliest), shares[likeliest].tolist(), strict=True))
            yield labels[top], named, signals

    def _sets(self, matches: Matches, labels: Sequence[str]) -> Iterator[Recalled]:
        """Each label is in or out by itself. The signals are of the whole set."""
        odds = matches.sharpness * (matches.scores.astype(float) - (self.head.cut or 0))
        is_in = odds > 0
        if not self._has_rows_with_none:
            is_in[np.arange(len(odds)), odds.argmax(axis=1)] = True
        support = np.where(is_in, odds, -odds)
        whole = -np.logaddexp(0, -support).sum(axis=1)
        least_like = np.where(is_in, matches.closest, np.inf).min(axis=1)
        signals = {
            "probability": whole,
            "margin": support.min(axis=1),
            FAMILIARITY: np.minimum(least_like, matches.closest.max(axis=1)),
            "distance from other labels": 1 - np.where(is_in, -1, matches.closest).max(axis=1),
        }
        for chosen, probability, its in zip(is_in, np.exp(whole).tolist(), by_row(signals), strict=True):
            answer = as_set(compress(labels, chosen))
            yield answer, {answer: probability}, its

    @cached_property
    def _has_rows_with_none(self) -> bool:
        assert self.index.sets is not None
        return not self.index.sets[self.index.weights.shape[1] :, self.head.span].any(axis=1).all()

    def _shares(self, matches: Matches) -> np.ndarray:
        return matches.shares

    def _nearest(self, places: Sequence[int], cosines: Sequence[float], labels: Sequence[str]) -> list[dict[str, Any]]:
        index = self.index
        return [
            {
                "id": index.ids[at],
                "text": index.texts[at],
                "label": ", ".join([labels[place] for place in index.labels_of(at, self.head)]),
                "similarity": round(cosine, 3),
            }
            for at, cosine in zip(places, cosines, strict=True)
            if cosine >= -1
        ]

    def locate(self, given: EmbedderLike, api_base: Addresses, timeout: float | None, *, has_models: bool) -> Addresses:
        """Take the embedder's address from these, and return the models'."""
        name, is_private = named(given, self.embedder_name), self.recipe.needs_address
        access, rest = share_addresses(name, api_base, has_models=has_models, takes_shared=is_private or not has_models)
        self.access = replace(access, timeout=timeout)
        return rest

    def join_run(self, purse: Purse, *, cache: bool) -> None:
        """For a command, which counts a hosted embedder's requests, and stops at once if it cannot be reached."""
        self.access = replace(self.access, purse=purse, cache=cache)
        if not self.embedder or self.embedder.hosted:
            try:
                self.connect(self.embedder and self.embedder.name)
            except dspy.DSPyError as error:  # every row would wait out its retries
                raise ModelError(error.message) from None

    def connect(self, given: EmbedderLike = None) -> Embedder:
        """Vectors of another embedder mean nothing to this memory, so it is tried on a text whose vector is known."""
        if self.embedder_name == NO_EMBEDDER:
            return connect_embedder(NO_EMBEDDER)
        given = named(given)
        if not given and self.embedder_name == OWN:
            raise InputError(
                "This program's memory uses your own embedder. Hand it over: demur.load(path, embedder=…)."
            )
        recipe = self.recipe if given in (None, self.embedder_name) else replace(self.recipe, revision=None)
        embedder, index = connect_embedder(given or self.embedder_name, recipe, self.access), self.index
        at = next((at for at in (*index.starts, *range(len(index.ids))) if index.vectors[at].any()), 0)
        probe, known = index.mix.embed([index.texts[at]], embedder), index.vectors[at]
        if probe.shape[1] != len(known) or index.mix.centred(probe, index.centre)[0] @ known < 0.98 * known @ known:
            raise InputError(
                f"This program's memory was made with {self.embedder_name}, and {embedder.name} gives other vectors."
            )
        self.embedder = embedder
        return embedder


def memory_of(method: Any) -> Recall | None:
    """Of a chain or a program, for code that has to reach its embedder or its rows."""
    answer = getattr(getattr(method, "chain", method), "answer", None)
    return answer if isinstance(answer, Recall) else None
