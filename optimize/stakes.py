"""Try a risk function on a few rows, to find its usual payoffs."""

from dataclasses import replace

from demur.errors import InputError
from demur.eval.scoring.runner import Runner
from demur.optimize.module_traces import as_it_came
from demur.programs.decision import Decision, Guess
from demur.programs.inputs import Asked, text_of
from demur.programs.method import Method
from demur.programs.skills.module import OwnModule
from demur.question import Question, Task
from demur.risk import Risk
from demur.stakes import RowRisk

TRIED = 12  # rows on which a function is tried before the search


def tried(risk: Risk, rows: list[Question], task: Task, module: OwnModule | None, runner: Runner) -> Risk:
    """A function with its usual payoffs. This stops the run if it gives none."""
    if not (isinstance(risk, RowRisk) and risk.function and rows):
        return risk
    rows = [replace(row, risk=None) for row in rows[:TRIED]]
    method = as_it_came(module, task) if module else _Knowing(task, rows)
    results = runner.run(method, rows, risk)
    if not (priced := [result.priced for result in results if result.priced]):
        raise InputError(f"None of the first {len(rows)} rows could be priced. {results[-1].error}")
    return risk.usually(priced)


class _Knowing(Method):
    """It gives each row's right answer, with no call."""

    def __init__(self, task: Task, rows: list[Question]) -> None:
        super().__init__(task)
        self.answers = {text_of(row.question): str(row.answer) for row in rows}

    def decide(self, question: Asked, choices: list[str], risk: Risk) -> Decision:
        return Decision.of(True, "", risk, Guess(self.answers[text_of(question)]))
