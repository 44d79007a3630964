"""What was written against commit 585ad46 keeps working. The fixture is frozen: `surface.py` wrote it there."""

import json
import pickle
from functools import reduce
from importlib import import_module

import pytest

import demur
from demur.released import MOVED

from conftest import ROOT
from scripted import Student, items, scripted
from surface import flags, is_module, parameters

RELEASED = json.loads((ROOT / "tests/fixtures/surface-585ad46.json").read_bytes())
COMMANDS = {"ask", "calibrate", "check", "compare", "compile", "gamble", "generate", "run"}


def differences(name, released):
    module, _, path = name.partition(":")
    thing = reduce(getattr, path.split("."), import_module(module))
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


def test_released_functions_and_classes_take_the_arguments_that_they_took():
    assert [fault for name, released in RELEASED["callables"].items() for fault in differences(name, released)] == []


def test_that_check_finds_a_change():
    changed = [["risk", "POSITIONAL_OR_KEYWORD", None], ["gone", "KEYWORD_ONLY", "1"], ["seed", "KEYWORD_ONLY", "7"]]
    assert len(list(differences("demur.optimize.compile:compile", changed))) == 3


def test_every_command_has_its_released_flags():
    now = dict(flags())
    for name, (repeats, *rest) in RELEASED["flags"].items():
        assert now[name][0] >= repeats and now[name][1:] == rest, name  # a flag may learn to repeat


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
