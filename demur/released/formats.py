"""Bring the content of a program up to format 3, or a policy up to format 2, to today's layout. Its decisions stay."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from demur.programs.calibrator import CLIP
from demur.programs.handover import GRID, Handover, Stage, guessed_rivals, widest
from demur.programs.scores import Beliefs, widened

AS_IT_IS = {"kind": "curve", "confidences": [CLIP, 1 - CLIP], "probabilities": [CLIP, 1 - CLIP]}

Content = dict[str, Any]


def upgraded(body: Content) -> Content:
    """A bias and runners-up stood beside the skills, and a cascade's stages had bare curves."""
    body = {**body, **({"later": [dict(stage) for stage in body["later"]]} if "later" in body else {})}
    parts = [_take_parts(stage) for stage in (body, *body.get("later", ()))]
    if handover := body.get("handover"):
        parts += [{}] * len(handover["stages"])
        stages = [_stage(*pair) for pair in zip(handover["stages"], parts, strict=False)]
        body["handover"] = {**handover, "stages": stages, "is_first_kind": True}
    elif parts[0]:
        body["calibrator"] = {**(body["calibrator"] or AS_IT_IS), **parts[0]}
    return body


def _take_parts(stage: Content) -> Content:
    parts = {"runners_up": stage.pop("runners_up", None)}
    if "answer" in stage:
        stage["answer"] = dict(stage["answer"])
        parts["bias"] = stage["answer"].pop("bias", None)
    return {name: part for name, part in parts.items() if part}


def _stage(stage: Content, parts: Content) -> Content:
    kept = {name: value for name, value in stage.items() if name != "curve"}
    calibrator = {"kind": "curve", **(stage["curve"] or AS_IT_IS), **parts}
    # Each other stage had three terms. The fourth, its support for a guess that is not its own, weighs nothing.
    pools = [np.insert(pool, range(5, len(pool) + 1, 3), 0.0).tolist() for pool in stage["pools"]]
    return kept | {"calibrator": calibrator, "pools": pools}


class FirstHandover(Handover):
    """A free call was made for any gain at all, and the rivals came from one stage or else were the other guesses."""

    least_gain = 0.0

    def _outcomes(self, stage: Stage) -> np.ndarray:
        outcomes: np.ndarray = GRID[:, None] + stage.changes
        return outcomes

    def _with_rivals(self, pooled: Beliefs, own: Sequence[Beliefs], chances: np.ndarray) -> Beliefs:
        rivals, is_complete = guessed_rivals(pooled, own, chances), pooled.is_complete.copy()
        for at, one in enumerate(own):
            runners_up = getattr(self.stages[at].calibrator, "runners_up", None)
            is_memorys = bool(runners_up and runners_up.power == 1)  # so they take any adviser's view into account
            rows = (pooled.stage == at) & bool(runners_up) & (is_memorys | ((chances > 0).sum(axis=1) == 1))
            scale = (1 - pooled.probability) / np.maximum(1 - one.probability, 1e-12)
            rivals[rows] = (widened(one.rivals, widest(own)) * scale[:, None])[rows]
            is_complete[rows] = one.is_complete[rows]
        return replace(pooled, rivals=rivals, is_complete=is_complete)
