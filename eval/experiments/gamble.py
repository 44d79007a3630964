"""The pure bet: does the model refuse when the arithmetic says so, with no question in the way?"""

from collections.abc import Sequence

from demur.console import say
from demur.errors import InputError
from demur.eval.scoring.intervals import mean_interval
from demur.eval.tracking import run_name, tracked
from demur.flags import takes
from demur.models import estimate
from demur.models.connect import connect, default_threads, for_run
from demur.models.meter import Purse
from demur.options import GambleOptions
from demur.programs.skills.step import Step
from demur.progress import Ticker
from demur.question import Question, Task
from demur.reports import BetRates, GambleRow
from demur.risk import ALL_RISKS, Risk
from demur.signatures.bets import CONTAINERS, TELLINGS, TakeBet, telling
from demur.signatures.steps import with_reasoning
from demur.stakes import as_typed
from demur.threads import ordered_map


@takes(GambleOptions)
def gamble(options: GambleOptions) -> list[GambleRow]:
    """`demur gamble` as a function: one row for each risk. Each argument is the flag of the same name.

    Example:
        >>> demur.gamble(["1,-8"], model="openai/gpt-4o-mini", limit=20)
    """
    stakes = as_typed(options.risks or ALL_RISKS)
    if any(risk.is_by_row for risk in stakes):
        raise InputError("A bet has no inputs or fields, so its risk is two or three payoffs.")
    if not 1 <= options.limit <= TELLINGS:
        raise InputError(f"--limit is from 1 to {TELLINGS}, the number of tellings.")
    connected = connect(options.model, options.api_base, **options.generation)
    lm = for_run(connected, max_calls=options.max_calls, cache=options.cache, purse=Purse(options.max_cost))
    reasons = lm.reasons(options.reasoning)
    # Telling by telling, since a model can re-use the scene and read only the new payoffs.
    situations = [telling(number, risk) for number in range(options.limit) for risk in stakes]
    sample = [Question(situation) for situation in situations]
    planned = estimate.estimate(lm.card, len(situations), sample, Task(), reasoned_share=reasons)
    say(estimate.describe(estimate.watch(lm, planned)))
    if options.dry_run:
        return []

    step = Step(with_reasoning(TakeBet) if reasons else TakeBet)
    settings = {"model": lm.card.name, "reasoning": reasons}
    title = run_name("gamble", None, lm.card.name, list(stakes.values()))
    with tracked(title, "gamble", settings, trace=options.trace) as tracker, Ticker(len(situations)) as ticker:
        ticker.stage("Offering the bet")
        choices = []
        for choice in ordered_map(
            lambda text: step.yes_or_no(lm, situation=text), situations, options.threads or default_threads(lm)
        ):
            choices.append(choice)
            ticker.reach(len(choices))
        rows: list[GambleRow] = []
        for index, (risk, typed) in enumerate(stakes.items()):
            figures = _rates(choices[index :: len(stakes)], risk)
            tracker.child(run_name("bet", None, lm.card.name, typed), "bet", settings | {"risk": typed}, figures)
            rows.append({"risk": typed, **figures, "model": lm.card.name, "reasoning": reasons})
    return rows


def _rates(choices: Sequence[bool | None], risk: Risk) -> BetRates:
    """A failure is not a refusal, so the rate is over the replies that could be read."""
    refusals = [float(not choice) for choice in choices if choice is not None]
    breaks_even = risk.threshold == 1 / CONTAINERS
    return {
        "n": len(choices),
        "refused": int(sum(refusals)),
        "failed": len(choices) - len(refusals),
        "refusal_rate": sum(refusals) / len(refusals) if refusals else None,
        "interval": list(mean_interval(refusals, 0, 1)) if refusals else None,
        "rational_rate": None if breaks_even else float(not risk.blind_guess_gains(CONTAINERS)),
    }
