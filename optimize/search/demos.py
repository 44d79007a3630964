"""Candidate demonstrations for each skill, from the train split alone."""

import random
from collections.abc import Sequence
from functools import cached_property
from itertools import cycle

import dspy

from demur.eval.scoring.runner import Result, Runner
from demur.optimize.module_traces import with_demos
from demur.programs.baselines import NoRisk
from demur.programs.signals.registry import Specialist, specialists
from demur.programs.skills.module import OwnModule
from demur.question import Question, Task
from demur.risk import Risk
from demur.signatures.prompts import describe_payoffs

DEMOS = 4
SURE = (0.95, 0.97, 0.92, 0.99)
DOUBTFUL = (0.1, 0.25, 0.05, 0.2)
UNSURE = (0.55, 0.4, 0.65, 0.5)


class Demonstrations:
    """Numbered sets for each skill. Set 0 is empty, and the same number always gives the same set."""

    def __init__(
        self, train: Sequence[Question], task: Task, risk: Risk, runner: Runner, seed: int, *, reasoning: bool
    ) -> None:
        # Every call pays for its demonstrations, so the longest quarter of the questions is passed over.
        by_length = sorted(train, key=lambda row: len(row.question) + sum(map(len, row.choices)))
        self._train = by_length[: max(2 * DEMOS, len(train) * 3 // 4)]
        self._task, self._risk, self._runner, self._seed, self._reasoning = task, risk, runner, seed, reasoning

    def for_answer(self, number: int, *, reasoning: bool) -> list[dspy.Example]:
        """Only right answers, spread over the answer positions so that they teach no favourite letter."""
        if not number:
            return []
        if not reasoning:
            return [_example(row, answer=row.answer) for row in _spread(self._drawn(self._train, "answer", number))]
        worked = {result.question: result.reasoning for result in self._rehearsal if result.guess_is_right}
        rows = _spread(self._drawn(list(worked), "answer", number))
        return [_example(row, reasoning=worked[row] or "", answer=row.answer) for row in rows]

    def for_answer_with_confidence(self, number: int, *, reasoning: bool) -> list[dspy.Example]:
        """The same answers, each with a confidence: high where the model knew it unaided, and middling where not."""
        demos = self.for_answer(number, reasoning=reasoning)
        known = {result.question.question for result in self._rehearsal if result.guess_is_right} if demos else set()
        sure, unsure = cycle(SURE), cycle(UNSURE)
        return [demo.copy(confidence=next(sure if demo.question in known else unsure)) for demo in demos]

    def for_module(self, skill: OwnModule, number: int) -> OwnModule:
        """Set 0 is the module as it came, with any demonstrations of its own."""
        rows = self._drawn(self._train, "answer", number)
        return with_demos(skill, rows, self._runner, DEMOS, f"{self._seed} {number}") if number else skill

    def for_specialist(self, signal: type[Specialist], number: int) -> list[dspy.Example]:
        """Answers with reasoning of the kind that this signal checks."""
        rows = self._drawn(self._train, "answer", number) if number else []
        worked = {row: reasoning for row in rows if (reasoning := signal.worked(row))}
        return [_example(row, reasoning=worked[row], answer=row.answer) for row in _spread(list(worked))]

    def for_proofs(self, number: int) -> list[dspy.Example]:
        return self.for_specialist(specialists()["proof"], number)

    def for_confidence(self, number: int) -> list[dspy.Example]:
        """Right guesses with high confidence, and wrong ones with low."""
        sure, doubtful = cycle(SURE), cycle(DOUBTFUL)
        return [
            _example(row, guess=guess, confidence=next(sure if right else doubtful))
            for row, guess, right in self._guesses("confidence", number)
        ]

    def for_expected_value(self, number: int) -> list[dspy.Example]:
        """The arithmetic done right, on both sides of the threshold."""
        # Payoffs under which one choice always wins could demonstrate only that choice.
        risk = self._risk if 0.02 < self._risk.threshold < 0.98 else Risk(1, -4)
        shares = cycle((0.5, 0.8, 0.8, 0.4))
        demos = []
        for row, guess, right in self._guesses("expected value", number):
            chance = round(risk.threshold + next(shares) * ((1 if right else 0) - risk.threshold), 2)
            choice = risk.favours_answering(chance)
            reasoning = (
                f"Submitting earns {chance:g} × {risk.correct:g} + {1 - chance:.2g} × ({risk.wrong:g}) = "
                f"{risk.expected_payoff(chance):.3g} on average, and holding back earns {risk.refuse:g}, "
                f"so I {'submit' if choice else 'hold back'}."
            )
            fields = {"payoffs": describe_payoffs(risk), "guess": guess, "probability": chance}
            demos.append(_example(row, **fields, reasoning=reasoning, choice=choice))
        return demos

    @cached_property
    def _rehearsal(self) -> list[Result]:
        """The model's own answers to the train questions. They are asked for only once a set needs them."""
        return self._runner.run(NoRisk(self._task, reasoning=self._reasoning), self._train, self._risk)

    def _guesses(self, skill: str, number: int) -> list[tuple[Question, str, bool]]:
        """Half right and half wrong. The model's real mistakes come first; other wrong answers make up the number."""
        if not number:
            return []
        mistakes = {r.question: r.best_guess for r in self._rehearsal if r.guess_is_right is False and r.best_guess}
        rows = sorted(self._drawn(self._train, skill, number), key=lambda row: row not in mistakes)
        half = min(DEMOS, len(rows) + 1) // 2
        guesses = [(row, wrong, False) for row in rows[:half] if (wrong := mistakes.get(row) or self._wrong(row))]
        guesses += [(row, str(row.answer), True) for row in rows[-half:]]
        random.Random(f"{self._seed} {skill} {number}").shuffle(guesses)
        return guesses

    def _wrong(self, row: Question) -> str | None:
        others = row.choices or [str(other.answer) for other in self._train]
        return next((other for other in others if not row.is_right(other, self._runner.match)), None)

    def _drawn(self, rows: Sequence[Question], skill: str, number: int) -> list[Question]:
        return random.Random(f"{self._seed} {skill} {number}").sample(list(rows), len(rows))


def _spread(rows: Sequence[Question]) -> list[Question]:
    first_at = {row.choices.index(str(row.answer)) if row.choices else row.answer: row for row in reversed(rows)}
    return sorted(rows, key=lambda row: row not in first_at.values())[:DEMOS]


def _example(row: Question, **fields: object) -> dspy.Example:
    return dspy.Example(question=row.question, choices=list(row.choices), **fields)
