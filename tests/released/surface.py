"""Describe what the installed demur offers. Run on a release, this writes its fixture.

PYTHONPATH=.:tests python tests/released/surface.py COMMIT > tests/fixtures/surface-COMMIT.json
"""

import inspect
import json
import pkgutil
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from functools import reduce
from importlib import import_module
from typing import NotRequired, get_args, get_origin, get_type_hints

import dspy
import typer
from typing_extensions import is_typeddict

import demur
from demur.cli.app import app

PLAIN = (type(None), bool, int, float, str, tuple)

# What the docs and examples of 1439e2a name, beyond `demur.__all__` and the modules and signatures.
DOCUMENTED = {
    "demur.data.dataset": "Labels",
    "demur.models.connect": "ModelLike",
    "demur.models.embedder": "EmbedderLike",
    "demur.models.model": "Model",
    "demur.models.several": "Addresses",
    "demur.optimize.calibration.diagnosis": "ConfidenceWarning",
    "demur.optimize.compile": "Compiled",
    "demur.options": "File",
    "demur.payoffs": "LabelRisk",
    "demur.programs.calibrator": "Calibrator",
    "demur.programs.caps": "Caps",
    "demur.programs.decision": "Belief Decision Guess",
    "demur.programs.decision_log": "DecisionLog",
    "demur.programs.handover": "Handover",
    "demur.programs.reference": "Reference",
    "demur.programs.signals.own": "CheckerFunction",
    "demur.programs.signals.registry": "register Signal.Saved Signal.calls Signal.name Signal.needs Signal.restored "
    "Signal.saved Signal.turn",
    "demur.proofs": "check generate parse render",
    "demur.question": "Matcher",
    "demur.released": "MOVED",
    "demur.reports": "CompileReport PolicyReport",
    "demur.risk": "RiskLike",
    "demur.signatures.adapter": "LabelledLines",
    "demur.signatures.sheet": "QuizSheet",
    "examples.handbook": "Handbook is_right retrieval_score",
}
LOADED = ("demur.programs.program:Program", "demur.programs.program:Guarded")
RETURNING = ("check", "compare", "compile", "gamble", "label", "run_proofs")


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


def find(name):
    module, _, path = name.partition(":")
    return reduce(getattr, path.split("."), import_module(module))


def exists(name):
    """A field without a default is only declared."""
    module, _, path = name.partition(":")
    *owners, last = path.split(".")
    owner = reduce(getattr, owners, import_module(module))
    return hasattr(owner, last) or last in _declared(owner)


def _declared(kind):
    return [name for base in getattr(kind, "__mro__", ()) if _is_ours(base) for name in inspect.get_annotations(base)]


def _is_ours(kind):
    return kind.__module__.partition(".")[0] == "demur"


def subclasses(base):
    for listed in pkgutil.walk_packages(demur.__path__, "demur."):
        if listed.name != "demur.serving.model":
            for name, thing in vars(import_module(listed.name)).items():
                if inspect.isclass(thing) and issubclass(thing, base) and thing.__module__ == listed.name:
                    yield f"{listed.name}:{name}"


def offered_names():
    """Of the classes in `demur.__all__` and of loaded programs, every public member too."""
    for name in (*(f"demur:{name}" for name in demur.__all__), *LOADED):
        yield name
        if inspect.isclass(kind := find(name)):
            members = [*_declared(kind), *(member for base in kind.__mro__ if _is_ours(base) for member in vars(base))]
            yield from (f"{name}.{member}" for member in members if member[0] != "_")
    yield from (f"{module}:{name}" for module, names in DOCUMENTED.items() for name in names.split())
    for name in ("demur.programs.decision:Belief", "demur.programs.decision:Guess"):
        yield from (f"{name}.{field}" for field in _declared(find(name)))
    for name in subclasses(dspy.Module):
        yield from (name, *[f"{name}.forward"] * hasattr(find(name), "forward"))


def offered_callables():
    for name in offered_names():
        module, _, path = name.partition(":")
        owner, _, last = path.rpartition(".")
        thing = getattr(find(f"{module}:{owner}") if owner else import_module(module), last, None)
        if inspect.isfunction(thing) or inspect.ismethod(thing) or (inspect.isclass(thing) and not is_typeddict(thing)):
            yield name, parameters(thing.__init__ if is_module(thing) else thing)


def signature_fields(signature):
    """Each one's name, side and type, and whether it must be given."""
    return [
        [name, side, inspect.formatannotation(field.annotation), field.is_required()]
        for side, fields in (("input", signature.input_fields), ("output", signature.output_fields))
        for name, field in fields.items()
    ]


def declared_fields():
    """Each key path of the reports, and of what else the functions return, and whether it is always there."""
    roots = {f"demur.{name}()": inspect.signature(getattr(demur, name)).return_annotation for name in RETURNING}
    roots["demur.Policy.report"] = find("demur.reports:PolicyReport")
    for root, kind in roots.items():
        if inspect.isclass(kind) and not is_typeddict(kind):
            for name, hint in get_type_hints(kind).items():
                yield f"{root}.{name}", True
                yield from _key_paths(f"{root}.{name}", hint)
        else:
            yield from _key_paths(root, kind)


def _key_paths(path, kind):
    if is_typeddict(kind):
        for name, hint in get_type_hints(kind, include_extras=True).items():
            yield f"{path}.{name}", get_origin(hint) is not NotRequired
            yield from _key_paths(f"{path}.{name}", hint)
    else:
        step = {list: "[]", dict: ".*"}.get(get_origin(kind), "")
        for inner in get_args(kind):
            yield from _key_paths(path + step, inner)


def of_585ad46():
    return {"callables": dict(callables()), "flags": dict(flags())}


def of_1439e2a():
    from replies import decision_fields, served_fields

    derived = "demur.signatures.proofs:ProveQuery"  # made by a call, so its __module__ is not its home
    signatures = {name: signature_fields(find(name)) for name in (*subclasses(dspy.Signature), derived)}
    called, modules = dict(offered_callables()), list(subclasses(dspy.Module))
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch), redirect_stdout(sys.stderr):
        replies = {"decisions": dict(decision_fields()), "served": dict(served_fields())}
    return {
        "all": demur.__all__,
        "modules": modules,
        "callables": called,
        "attributes": set(offered_names()) - set(called),
        "signatures": signatures,
        "flags": dict(flags()),
        "reports": dict(declared_fields()),
    } | replies


def as_text(section):
    """One entry a line."""
    if not isinstance(section, dict):
        return "[\n" + ",\n".join(map(json.dumps, sorted(section))) + "\n]"
    return "{\n" + ",\n".join(f"{json.dumps(name)}: {json.dumps(section[name])}" for name in sorted(section)) + "\n}"


if __name__ == "__main__":
    sections = {"585ad46": of_585ad46, "1439e2a": of_1439e2a}[sys.argv[1]]()
    print("{\n" + ",\n".join(f'"{name}": {as_text(section)}' for name, section in sections.items()) + "\n}")
