"""How much data and search each `--auto` setting spends, and how many calls that takes."""

from dataclasses import dataclass, replace

from demur.data.split import Sizes
from demur.errors import InputError
from demur.programs.baselines import METHODS

FEWEST_ROWS = 4
MOST_TESTED_BY_MEMORY = 2000  # of --data: the memory has better use for the rest
LONGEST_WITH_SIGNALS = 6  # calls in one decision


@dataclass(frozen=True)
class Preset:
    rows: Sizes  # at most
    trials: int
    demo_sets: int
    methods: tuple[str, ...] = METHODS
    later_sets: int = 2  # of demonstrations, for each skill after the answer


# These last about ten minutes, an hour and several hours, on two cores that have VNNI.
EMBEDDED = {
    "light": Preset(Sizes(32, 100, 150), trials=14, demo_sets=8, methods=("stepwise", "chain")),
    "medium": Preset(Sizes(60, 200, 400), trials=26, demo_sets=12, later_sets=4),
    "heavy": Preset(Sizes(120, 400, 1500), trials=40, demo_sets=16, later_sets=8),
}
HOSTED = {
    "light": Preset(Sizes(32, 150, 200), trials=14, demo_sets=8),
    "medium": Preset(Sizes(60, 500, 600), trials=28, demo_sets=8, later_sets=4),
    "heavy": Preset(Sizes(120, 2000, 3000), trials=48, demo_sets=16, later_sets=8),
}


def preset_for(auto: str, *, embedded: bool, validation: int | None = None, test: int | None = None) -> Preset:
    if auto not in HOSTED:
        raise InputError(f"--auto is light, medium or heavy, not {auto!r}.")
    if any(rows is not None and rows < FEWEST_ROWS for rows in (validation, test)):
        raise InputError(f"--validation-rows and --test-rows are at least {FEWEST_ROWS}.")
    preset = (EMBEDDED if embedded else HOSTED)[auto]
    rows = preset.rows
    return replace(preset, rows=Sizes(rows.train, validation or rows.validation, test or rows.test))


@dataclass(frozen=True)
class Budget:
    """Calls by stage. The likely figures assume that pruning and the cache do their usual work."""

    preset: Preset
    rows: Sizes
    embedded: bool
    longest: int = 3  # the most calls that one decision may take
    certify: int = 0  # rows of the fourth split
    advice: int = 0  # calls to try the model as a memory's adviser
    models: int = 1  # each has this budget, and an equal share of any cap on calls

    @property
    def most_for_test(self) -> int:
        """With the fourth split. The hand-written chain takes three calls, and the calibrated one two."""
        return (self.rows.test + self.certify) * self.longest + self.rows.test * (3 + 2 + self._one_call_methods)

    @property
    def most(self) -> int:
        decisions = self.preset.trials * self.rows.validation
        return 2 + self.rows.train + self.advice + self.longest * decisions + self.most_for_test

    def likely(self, from_trial: int = 0) -> int:
        trials = range(from_trial, self.preset.trials)
        shares = [1.0 if trial < 2 else 0.55 if trial <= self.preset.demo_sets else 0.4 for trial in trials]
        return round(sum(shares) * self.rows.validation) + self.certify + self.likely_for_test

    @property
    def likely_for_test(self) -> int:
        return self.rows.test * (1 + 3 + 1 + self._one_call_methods)

    def within(self, max_calls: int | None) -> "Budget":
        """With fewer rows, if the cap could not otherwise cover the first trial and the test."""
        rows = self.rows
        needed = 2 + 2 * rows.validation + self.most_for_test
        if max_calls is None or max_calls >= needed:
            return self
        share = 0.8 * max_calls / needed
        validation, test = (min(n, max(FEWEST_ROWS, int(n * share))) for n in (rows.validation, rows.test))
        smaller = replace(self, rows=Sizes(rows.train, validation, test), certify=int(self.certify * share))
        if (fewest := 2 + 2 * smaller.rows.validation + smaller.most_for_test) > max_calls:
            raise InputError(
                f"--max-calls {max_calls * self.models} cannot cover even one trial and its test"
                f"{' for each model' * (self.models > 1)}. Allow {fewest * self.models} or more."
            )
        return smaller

    @property
    def _one_call_methods(self) -> int:
        return (3 if self.embedded else 1) + ("risk-informed" in self.preset.methods)
