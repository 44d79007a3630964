"""The fields that stored programs really give, in Python and when served."""

import os
from contextlib import ExitStack, closing
from unittest.mock import patch

import mlflow
import pandas

import demur

import modules
from endpoint import Endpoint
from stored import PROGRAMS, STORED, expected, opened

BY_NAME = ("probabilities", "failures", "signals", "token_probabilities", "prediction")  # their keys are the user's


def key_paths(rows, prefix=""):
    paths = set()
    for row in rows:
        for name, value in row.items():
            paths.add(prefix + name)
            if isinstance(value, list) and name not in BY_NAME:
                paths.update(key_paths(value, f"{prefix}{name}[]."))
    return sorted(paths)


def decision_fields():
    for name in ("stated", "memory", "memory-then-adviser", "cascade-costs", "guarded"):
        requests = expected(name)[0][:8]
        with opened(name, log=f"{name}.jsonl") as (program, _):
            decisions = [program(**request) for request in requests]
            yield f"{name}: decide", sorted(program.decide(pandas.DataFrame(requests), threads=1).columns)
        yield name, key_paths(decisions)
        yield f"{name}: as_dict", key_paths(decision.as_dict() for decision in decisions)

    plain, cascade = (demur.load_policy(STORED / name / "policy.json") for name in ("policy", "policy-cascade"))
    steps = {
        "policy": plain.decide(0.99),
        "policy asking": cascade.step(),
        "policy answering": cascade.step({"small": 1}),
    }
    for name, decision in steps.items():
        yield name, key_paths([decision])
        yield f"{name}: as_dict", key_paths([decision.as_dict()])


def served_fields():
    """A memory with a scripted embedder cannot be exported, so its `nearest` shows only in the declared outputs."""
    for name in ("labels-bias", "cascade-costs", "guarded"):
        scripts = PROGRAMS.get(name) or {"openai/scripted": modules.Shopkeeper()}
        with ExitStack() as stack:
            variables = {"DEMUR_API_KEY": "dummy", "DEMUR_LOG": f"served-{name}.jsonl"}
            for model, script in scripts.items():
                address = stack.enter_context(closing(Endpoint(script))).url
                variables[f"DEMUR_API_BASE_{model.replace('/', '_').upper()}"] = address
            stack.enter_context(patch.dict(os.environ, variables))
            module = "modules:TwoSteps" if name == "guarded" else None
            served = mlflow.pyfunc.load_model(str(demur.export(STORED / name / "program.json", name, module=module)))
            yield name, key_paths(served.predict([request | {"risk": "1,-4"} for request in expected(name)[0][:3]]))
        yield f"{name}: declared inputs", _declared(served.metadata.get_input_schema())
        yield f"{name}: declared outputs", _declared(served.metadata.get_output_schema())


def _declared(schema):
    columns = schema.to_dict()
    inner = [f"{one['name']}[].{name}" for one in columns for name in one.get("items", {}).get("properties", ())]
    return sorted([*(one["name"] for one in columns), *inner])
