"""The user's own code, by the names that they give for it. Nothing is imported on the word of a program file."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from demur.errors import InputError
from demur.stakes import EVERY, by_name


def imported(flag: str, name: str) -> Any:
    module, _, function = name.rpartition(":")
    sys.path.append(str(Path.cwd()))
    try:
        return getattr(import_module(module.removesuffix(".py").replace("/", ".")), function)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(f"{flag} {name} is not a module:function that can be imported from here ({error}).") from None


def made(flag: str, given: Any) -> Any:
    """A DSPy module: as given, or from the name of one, of its class or of a function that returns one."""
    import dspy

    found = imported(flag, given) if isinstance(given, str) else given
    if isinstance(given, str) and not isinstance(found, dspy.Module):
        try:
            found = found()
        except Exception as error:  # the user's own code
            raise InputError(f"{flag} {given} must make a module when called with no arguments: {error!r}.") from error
    if not isinstance(found, dspy.Module):
        raise InputError(f"{flag} needs an instance of a dspy.Module, and got {found!r}.")
    return found


def by_skill(parts: Iterable[str]) -> dict[str, str]:
    if bad := [part for part in parts if "=" not in part]:
        raise InputError(f"--part is SKILL=package.file:factory, such as confidence=mine:Check; not {bad[0]!r}.")
    return dict(part.split("=", 1) for part in parts)


def risk_from(flags: str | Sequence[str]) -> Any:
    """From --risk, where a function has a name. Text in a file or a request never comes here, and imports nothing."""
    risks = {field: imported("--risk", one) if ":" in one else one for field, one in by_name(flags).items()}
    risks = {field: one() if isinstance(one, type) else one for field, one in risks.items()}
    return risks[EVERY] if list(risks) == [EVERY] else risks


def handed_over(names: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments for `load`, from the names of a module, of signals, of parts and of a risk function."""
    signals = [imported("--signal", name) for name in names.get("signals", ()) if name]
    return {
        "module": made("--module", names["module"]) if names.get("module") else None,
        "signals": [signal() if isinstance(signal, type) else signal for signal in signals],
        "risk": risk_from(names["risk"]) if names.get("risk") and all(by_name(names["risk"]).values()) else None,
        **{skill: made("--part", name) for skill, name in names.get("parts", {}).items() if name},
    }
