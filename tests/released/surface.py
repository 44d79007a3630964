"""Describe the installed demur's functions, classes and flags. Run on a release, this writes the fixture."""

import inspect
import json
import pkgutil
from importlib import import_module

import typer

import demur
from demur.cli.app import app

PLAIN = (type(None), bool, int, float, str, tuple)


def parameters(function):
    """Each one's name, its kind, and its default: absent, the value, or "…" for an object."""
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:  # an exception's
        return []
    return [
        [
            one.name,
            one.kind.name,
            None if one.default is one.empty else repr(one.default) if isinstance(one.default, PLAIN) else "…",
        ]
        for one in found
    ]


def callables():
    for listed in pkgutil.walk_packages(demur.__path__, "demur."):
        yield from _callables_of(listed.name)
    for package in ("eval", "optimize", "programs", "signatures"):
        for listed in pkgutil.iter_modules(import_module(f"demur.{package}").__path__, f"demur.{package}."):
            yield from _callables_of(listed.name)


def _callables_of(module):
    if module == "demur.serving.model":  # a script for MLflow
        return
    for name, thing in vars(import_module(module)).items():
        if callable(thing) and name[0] != "_" and getattr(thing, "__module__", None) == module:
            yield f"{module}:{name}", parameters(getattr(thing, "__init__", thing) if is_module(thing) else thing)
            for member, value in vars(thing).items() if inspect.isclass(thing) else ():
                if member[0] != "_" and (inspect.isfunction(value) or isinstance(value, classmethod | property)):
                    yield (
                        f"{module}:{name}.{member}",
                        [] if isinstance(value, property) else parameters(getattr(thing, member)),
                    )


def is_module(thing):
    """DSPy's metaclass hides a module's own signature."""
    return inspect.isclass(thing) and type(thing).__name__ == "ProgramMeta"


def flags(command=None, path="demur"):
    command = command or typer.main.get_command(app)
    for name, sub in getattr(command, "commands", {}).items():
        yield from flags(sub, f"{path} {name}")
    for one in command.params:
        for spelling in (*one.opts, *one.secondary_opts):
            yield f"{path} {spelling}", [one.multiple, one.required, str(one.default)]


if __name__ == "__main__":
    for kind, found in (('{\n"callables"', callables()), (',\n"flags"', flags())):
        rows = ",\n".join(f"{json.dumps(name)}: {json.dumps(value)}" for name, value in sorted(dict(found).items()))
        print(f"{kind}: {{\n{rows}\n}}", end="")
    print("\n}")
