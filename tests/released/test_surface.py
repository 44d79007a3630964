"""What was written against 585ad46 or 1439e2a keeps working. The fixtures are frozen: `surface.py` wrote them there."""

import json
import pickle
from importlib import import_module

import dspy
import pytest

import demur
from demur.released import MOVED

from conftest import ROOT
from replies import decision_fields, served_fields
from scripted import Student, items, scripted
from surface import declared_fields, exists, find, flags, is_module, parameters, signature_fields

RELEASED = json.loads((ROOT / "tests/fixtures/surface-585ad46.json").read_bytes())
OFFERED = json.loads((ROOT / "tests/fixtures/surface-1439e2a.json").read_bytes())
each_release = pytest.mark.parametrize("pin", [RELEASED, OFFERED], ids=["585ad46", "1439e2a"])
COMMANDS = {"ask", "calibrate", "check", "compare", "compile", "gamble", "generate", "run"}


@pytest.fixture(autouse=True)
def examples_import(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)


def differences(name, released):
    module, _, path = name.partition(":")
    try:
        thing = find(name)
    except (ImportError, AttributeError):
        yield f"{name} is gone"
        return
    if isinstance(thing, property) or not released:
        return
    now = {one[0]: one for one in parameters(thing.__init__ if is_module(thing) else thing)}
    is_command = module.startswith("demur.cli.") and path in COMMANDS  # called by name, with flags
    for place, (argument, kind, default) in enumerate(released):
        if argument not in now:
            yield f"{name} lost {argument}"
        elif (
            not is_command
            and kind == "POSITIONAL_OR_KEYWORD"
            and (now[argument][1], list(now).index(argument)) != (kind, place)
        ):
            yield f"{name} moved {argument}"
        elif not is_command and default is not None and now[argument][2] != default:
            yield f"{name} changed the default of {argument}"
    for argument, kind, default in now.values():
        if default is None and not kind.startswith("VAR") and argument not in [one[0] for one in released]:
            yield f"{name} now needs {argument}"


@each_release
def test_released_functions_and_classes_take_the_arguments_that_they_took(pin):
    assert [fault for name, released in pin["callables"].items() for fault in differences(name, released)] == []


def test_that_check_finds_a_change():
    changed = [["risk", "POSITIONAL_OR_KEYWORD", None], ["gone", "KEYWORD_ONLY", "1"], ["seed", "KEYWORD_ONLY", "7"]]
    assert len(list(differences("demur.optimize.compile:compile", changed))) == 3
    assert list(differences("demur:Risk.gone", [])) and not exists("demur:Risk.gone")


@each_release
def test_every_command_has_its_released_flags(pin):
    now = dict(flags())
    for name, (repeats, *rest) in pin["flags"].items():
        assert now[name][0] >= repeats and now[name][1:] == rest, name  # a flag may learn to repeat


def test_released_names_and_attributes_are_there():
    assert set(OFFERED["all"]) <= set(demur.__all__)
    assert [name for name in OFFERED["attributes"] if not exists(name)] == []
    assert [name for name in OFFERED["modules"] if not issubclass(find(name), dspy.Module)] == []


@pytest.mark.parametrize("name", OFFERED["signatures"])
def test_a_released_signature_keeps_its_fields_and_needs_no_new_input(name):
    released, now = OFFERED["signatures"][name], signature_fields(find(name))
    assert issubclass(find(name), dspy.Signature) and [field for field in now if field in released] == released
    assert [field for field in now if field not in released and field[1] == "input" and field[3]] == []


def test_reports_keep_their_fields_and_none_becomes_optional():
    now = dict(declared_fields())
    assert [path for path, always in OFFERED["reports"].items() if now.get(path, -1) < always] == []


@pytest.mark.slow
@pytest.mark.parametrize(("section", "fields"), [("decisions", decision_fields), ("served", served_fields)])
def test_decisions_and_served_replies_keep_their_fields(section, fields):
    now = dict(fields())
    assert [(kind, path) for kind, paths in OFFERED[section].items() for path in paths if path not in now[kind]] == []


@pytest.mark.parametrize("old", MOVED)
def test_an_old_path_imports_in_every_way(old):
    package, _, name = f"demur.{old}".rpartition(".")
    module, starred = import_module(f"demur.{old}"), {}
    exec(f"from demur.{old} import *", starred)
    assert getattr(import_module(package), name) is module
    assert {
        one.partition(":")[2].partition(".")[0] for one in RELEASED["callables"] if one.startswith(f"demur.{old}:")
    } <= set(starred)
    assert not hasattr(module, "no_such_name")


def test_old_paths_give_the_very_same_objects_even_to_a_pickle():
    assert import_module("demur.eval.results") is import_module("demur.eval.scoring.runner")
    assert (
        pickle.loads(b"cdemur.programs.signals\nTokenMargin\n.")
        is import_module("demur.programs.signals.margin").TokenMargin
    )


def test_a_released_job_still_finds_caps_and_scores_a_program():
    from demur.data.dataset import load_dataset
    from demur.data.split import Sizes, split
    from demur.eval.results import Runner  # pyright: ignore[reportMissingImports]
    from demur.models.connect import connect
    from demur.optimize.job import Job  # pyright: ignore[reportMissingImports]
    from demur.optimize.plan import announce
    from demur.optimize.presets import Budget, Preset

    class Untracked:
        def child(self, *_):
            pass

    dataset, sizes = load_dataset(items(100)), Sizes(4, 50, 10)
    given = (
        split(dataset, sizes, 0),
        demur.Risk(1, -8),
        Runner(connect(scripted(Student()))),
        Budget(Preset(sizes, 1, 0), sizes, False),
    )
    job = Job(dataset, *given, "light", 0, False, max_refusals=0.9)
    found, caps = job.apply_caps(job.find_program(Untracked()))
    assert announce(job, None)["max_refusals"] == caps["max_refusals"] == 0.9
    assert {result.outcome for result in job.score_on_test(found)["compiled"]} == {"correct", "refused"}
