"""A model's guesses at some rows, to help before people have labelled any."""

from demur.errors import InputError
from demur.eval.scoring.runner import Runner
from demur.labelling.picker import Picker
from demur.models.connect import ModelLike, connect, default_threads
from demur.programs.baselines import NoRisk
from demur.progress import Ticker
from demur.question import MAX_LABELS, Question
from demur.risk import Risk

FOR_EACH_LABEL, FEWEST, MOST = 4, 50, 300  # calls


def add_guesses(picker: Picker, model: ModelLike, api_base: str | None) -> None:
    """The rows do not depend on the labels, so a later run finds its replies in the cache."""
    task = picker.raw.task
    if len(task.labels) > MAX_LABELS:
        raise InputError(f"A model can be shown {MAX_LABELS} labels at most. Leave out --model.")
    typical = picker.typical(min(max(FOR_EACH_LABEL * len(task.labels), FEWEST), MOST), picker.memory([]))
    rows, lm = [Question(row.text, tuple(task.labels)) for row in typical], connect(model, api_base)
    with Ticker(len(rows)) as ticker:
        ticker.stage("Asking the model for first guesses")
        results = Runner(lm, default_threads(lm), ticker=ticker).run(NoRisk(task), rows, Risk(1, 0))
    picker.guessed = {one.question.question: one.best_guess for one in results if one.best_guess}
