"""A method in a few plain values, for the parameters of its MLflow run."""

import dspy

from demur.programs.skills.confidence import CombinedConfidence

SKILLS = ("answer", "confidence", "expected_value")


def describe(method: dspy.Module) -> dict[str, object]:
    """Each skill's class, and how many demonstrations it shows. A method of one step has no skills."""
    steps = method.predictors()
    described: dict[str, object] = {
        "demos": any(step.demos for step in steps),
        "reasoning": any("reasoning" in step.signature.fields for step in steps),
        "calibrated": bool(getattr(method, "calibrator", None) or getattr(method, "handover", None)),
    }
    for name in SKILLS:
        if skill := getattr(method, name, None):
            parts = skill.signals.values() if isinstance(skill, CombinedConfidence) else [skill]
            described[name] = "+".join(type(part).__name__ for part in parts)
            described[f"{name}_demos"] = sum(len(step.demos) for step in skill.predictors())
    if later := getattr(method, "later", None):
        described["later_stages"] = ", ".join(later)
    return described
