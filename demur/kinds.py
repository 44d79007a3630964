"""Tell demur's files from each other and from the user's, so that no command replaces one of another kind."""

import json
from contextlib import suppress
from pathlib import Path

from demur.errors import InputError

POLICY, PROGRAM = "a policy", "a program"
COMPILE, COMPARISON, PROOFS, CHECK = (
    f"the report of a {run}" for run in ("compile", "comparison", "proof run", "check")
)
PAGE, TABLE, GRADES = "a report's page", "a report's table", "graded proofs"

# The first that fits, by fields that it has had in every format.
_FIELDS = {
    POLICY: {"format", "checksum", "kind"},
    PROGRAM: {"format", "checksum"},
    CHECK: {"verdict", "notes", "status"},
    COMPARISON: {"verdict", "notes", "rows"},
    PROOFS: {"verdict", "notes", "checking"},
    COMPILE: {"verdict", "notes", "format"},
}
_NEAR_THE_START = {PAGE: b"  .verdict { ", TABLE: b",confidence,action,outcome,", GRADES: b'"reaches_goal": '}

# What each kind of run writes into its folder.
FOLDERS = {
    COMPILE: {"program.json": PROGRAM, "report.json": COMPILE, "report.html": PAGE, "predictions.csv": TABLE},
    COMPARISON: {"report.json": COMPARISON, "report.html": PAGE, "predictions.csv": TABLE},
    PROOFS: {"report.json": PROOFS, "report.html": PAGE, "proofs.jsonl": GRADES},
    CHECK: {"check.json": CHECK, "check.html": PAGE},
}


def kind_of(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(100_000)
    if start.lstrip().startswith(b"{"):
        with suppress(ValueError, RecursionError):
            fields = json.loads(path.read_bytes()).keys()
            if kind := next((kind for kind, its in _FIELDS.items() if its <= fields), None):
                return kind
    return next((kind for kind, mark in _NEAR_THE_START.items() if mark in start), None)


def check_replaceable(path: Path, kind: str) -> None:
    """It must be missing, empty, or of this kind."""
    if path.is_file() and path.stat().st_size and (found := kind_of(path)) != kind:
        raise InputError(f"{path} already holds {found or 'something else'}, which would be lost. Name another --out.")
