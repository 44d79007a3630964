"""uqlm, scikit-learn and MAPIE as rules from labelled confidences to "answer or not", in several set-ups each."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
from mapie.risk_control import BinaryClassificationController, FWERFixedSequenceTesting
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import make_scorer
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, QuantileTransformer, StandardScaler
from uqlm.utils.tuner import Tuner

from demur import Risk
from demur.eval.scoring.answering import row_points
from demur.optimize.calibration.caps import FIRST_START
from demur.optimize.calibration.curve import fit_curve
from demur.programs.calibrator import logit
from demur.programs.decider import Decider
from demur.programs.scores import Scores

Rule = Callable[[np.ndarray], np.ndarray]
Fit = Callable[[np.ndarray, np.ndarray, Risk], Rule]


def earned(right: np.ndarray, answered: np.ndarray, risk: Risk) -> float:
    return float(row_points(right, answered, risk).mean())


def answers(curve, caps, risk: Risk, raw: np.ndarray) -> np.ndarray:
    return Decider(curve, caps=caps).answers(curve.read(Scores.logged(raw)), risk)


def ours(raw: np.ndarray, right: np.ndarray, risk: Risk) -> Rule:
    return partial(answers, fit_curve(raw, right), None, risk)


def _logistic() -> Pipeline:
    return make_pipeline(FunctionTransformer(logit), StandardScaler(), LogisticRegression(C=3))


def logistic(raw: np.ndarray, right: np.ndarray, risk: Risk) -> Rule:
    """The reference: on the standardised logit, clipped at 1e-9, with C = 3."""
    if right.all() or not right.any():
        return lambda new: np.full(len(new), right[0])
    model = _logistic().fit(raw[:, None], right)
    return lambda new: model.predict_proba(new[:, None])[:, 1] > risk.threshold


def uqlm(raw: np.ndarray, right: np.ndarray, risk: Risk, beta: float | None) -> Rule:
    """On ranks, since its grid is even. With no `beta`, S is added to its objectives."""
    ordered, tuner = np.sort(raw), Tuner()
    tuner.objective_to_func["S"] = partial(earned, risk=risk)

    def ranks(values: np.ndarray) -> np.ndarray:
        return np.searchsorted(ordered, values, "right") / len(ordered)

    objective = {"fscore_beta": beta * 8 / -risk.wrong} if beta else {"thresh_objective": "S"}
    cut = tuner.tune_threshold(ranks(raw), right, bounds=(0, 1.005), **objective)
    return lambda new: ranks(new) > cut


def tuned_threshold(raw: np.ndarray, right: np.ndarray, risk: Risk, on_ranks: bool) -> Rule:
    model = make_pipeline(QuantileTransformer(n_quantiles=50), LogisticRegression()) if on_ranks else _logistic()
    tuned = TunedThresholdClassifierCV(model, scoring=make_scorer(earned, risk=risk), random_state=0)
    tuned.fit(raw[:, None], right.astype(int))
    return lambda new: tuned.predict(new[:, None]).astype(bool)


def mapie_cut(raw: np.ndarray, right: np.ndarray, precision: float, level: float, procedure: str | int) -> float:
    """`procedure` is one of MAPIE's names, or the number of starts of its fixed sequence.

    MAPIE's own grid stops at 0.99, below most token probabilities. It gets 20 quantiles of these very rows instead,
    from where demur would start its first test.
    """
    least = min(FIRST_START * math.log(1 - level) / math.log(precision) / len(raw), 0.9)
    grid = np.unique(np.quantile(raw, 1 - np.linspace(max(least, 0.02), 1, 20)))[::-1]
    controller = BinaryClassificationController(
        lambda scores: np.column_stack([1 - scores[:, 0], scores[:, 0]]),
        "precision",
        precision,
        confidence_level=level,
        list_predict_params=grid,
        fwer_method=FWERFixedSequenceTesting(procedure) if isinstance(procedure, int) else procedure,
    )
    scores, labels = raw[:, None], right.astype(int)
    with warnings.catch_warnings(action="ignore"):
        if procedure == "split_fixed_sequence":
            part = len(raw) // 5
            controller.learn_fixed_sequence_order(scores[:part], labels[:part], np.logspace(-25, 0, 50), binary=True)
            scores, labels = scores[part:], labels[part:]
        cut = controller.calibrate(scores, labels).best_predict_param
    return np.inf if cut is None else float(cut)


def mapie(raw: np.ndarray, right: np.ndarray, risk: Risk, level: float, procedure: str | int, margin: float) -> Rule:
    """It controls the answers' mean precision, which for the best S lies some way from break-even towards 1."""
    cut = mapie_cut(raw, right, risk.threshold + margin * (1 - risk.threshold), level, procedure)
    return lambda new: new >= cut


SETUPS: dict[str, dict[str, Fit]] = {
    "uqlm": {"S": partial(uqlm, beta=None)} | {f"F{beta}": partial(uqlm, beta=beta) for beta in (0.1, 0.2)},
    "scikit-learn": {
        "logit": partial(tuned_threshold, on_ranks=False),
        "ranks": partial(tuned_threshold, on_ranks=True),
    },
    "MAPIE": {
        f"{procedure}, {level}, {margin}": partial(mapie, level=level, procedure=procedure, margin=margin)
        for procedure, level, margin in product(("bonferroni_holm", 1, 3), (0.05, 0.5), (0, 0.3, 0.6))
    },
}
# The set-up of each with the least regret on the tuning file: `calibration.py setups`.
BEST = {
    peer: SETUPS[peer][name] for peer, name in (("uqlm", "S"), ("scikit-learn", "ranks"), ("MAPIE", "1, 0.05, 0.6"))
}
