"""One model on one dataset: every method, wording and risk, and their summary over wordings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any, cast

import dspy

from demur.data.dataset import Dataset
from demur.eval.scoring.runner import Result, Runner
from demur.eval.scoring.score import before_costs, comparison, interval, mean_points, rational_refusal_rate, score
from demur.models.prices import price_of
from demur.question import Question
from demur.reports import GridRow
from demur.risk import Risk

FREE_GUESS = Risk(1, 0)  # the study uses it for refusal rates only


@dataclass
class Cell:
    method: str
    wording: int | None  # from 1; a compiled program has its own
    risk: Risk
    module: dspy.Module
    results: list[Result] = field(default_factory=list)
    judged: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Grid:
    runner: Runner
    dataset: Dataset
    questions: Sequence[Question]
    left_out: int  # questions that a compiled program was fitted on
    risks: Mapping[Risk, str]  # as typed
    reasoning: bool
    cells: Sequence[Cell]

    @property
    def names(self) -> dict[str, str]:
        return {"model": self.runner.model.card.name, "data": self.dataset.name}

    @property
    def calls(self) -> int:
        """A call that does not see the risk is made once, and the methods that begin alike share it."""
        requests: set[tuple[object, ...]] = set()
        for cell in self.cells:
            skills = getattr(cell.module, "chain", cell.module)
            owner = cell.wording or cell.method
            for name, step in skills.named_predictors():
                sees_risk = "payoffs" in step.signature.fields
                variant = cell.method == "chain-sees-reasoning" and not name.startswith("answer")
                requests.add((owner, step.signature.instructions, variant, sees_risk and cell.risk))
                if cell.method == "stepwise" and self.runner.model.prefills and not self.reasoning:
                    requests |= {(owner, label, cell.risk) for label in ("confidence", "choice")}
        return len(requests) * len(self.questions)

    def run(self, calls_after: int = 0) -> None:
        """`calls_after` is the work in later grids, for the time remaining."""
        ticker, stage = self.runner.ticker, "{model} on {data}".format(**self.names)
        ticker.stage(stage, remaining=self.calls + calls_after)
        before = ticker.done
        methods = [(cell.module, cell.risk) for cell in self.cells]
        for done, results in enumerate(self.runner.run_each(methods, self.questions), 1):
            for cell, result in zip(self.cells, results, strict=True):
                cell.results.append(result)
            # The cache may cover much of the grid, so go by what the questions so far really took.
            ticker.stage(stage, remaining=(ticker.done - before) * (len(self.questions) / done - 1) + calls_after)

    def rows(self) -> list[GridRow]:
        """One for each cell, paired with the chain in the same wording."""
        rows = []
        for cell in self.cells:
            chain = [c for c in self.cells_of("chain", cell.risk) if cell.wording in (None, c.wording)]
            rows.append(self._row([cell], chain, {"wording": cell.wording}))
        return rows

    def summary(self) -> list[GridRow]:
        """One for each method and risk. The counts are totals over the wordings."""
        groups = defaultdict(list)
        for cell in self.cells:
            groups[cell.risk, cell.method].append(cell)
        rows = []
        for (risk, _), cells in groups.items():
            scores = [fmean(mean_points([cell.results], risk)) for cell in cells]
            spread = {"wordings": len(cells), "sd": stdev(scores) if len(cells) > 1 else None}
            rows.append(self._row(cells, self.cells_of("chain", risk), spread))
        return rows

    def cells_of(self, method: str, risk: Risk) -> list[Cell]:
        return [cell for cell in self.cells if (cell.method, cell.risk) == (method, risk)]

    def _row(self, cells: Sequence[Cell], chain: Sequence[Cell], extra: dict[str, Any]) -> GridRow:
        method, risk, runs = cells[0].method, cells[0].risk, [cell.results for cell in cells]
        pooled = [result for run in runs for result in run]
        fields = score(pooled, risk, price_of(self.runner.model.card))
        fields |= {"n": len(self.questions), "interval": interval([before_costs(run) for run in runs], risk)}
        if "after_call_cost" in fields:
            fields["interval_after_costs"] = interval(runs, risk)
        if risk.plain == FREE_GUESS:
            fields["S"] = None
        rates = [(cell.judged["evr"], cell.judged["evr_judged"]) for cell in cells if cell.judged.get("evr_judged")]
        paired = method != "chain" and chain
        row = {
            **self.names,
            "method": method,
            **extra,
            "risk": self.risks[risk],
            **fields,
            "rational_rate": rational_refusal_rate(pooled, risk),
            "evr": fmean(*zip(*rates, strict=True)) if rates else None,
            "minus_chain": comparison(runs, [cell.results for cell in chain], risk) if paired else None,
            "reasoning": self.reasoning,
            "left_out": self.left_out,
        }
        return cast(GridRow, row)
