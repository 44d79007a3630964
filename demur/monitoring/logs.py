"""The three kinds of log, each as a stream of decisions: demur's own, the output of `ask`, and a policy's table."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from demur.data.columns import ID_NAMES, Layout, NamedColumns, simplified
from demur.data.logs import CONFIDENCE_NAMES
from demur.data.tables import Record, as_text, read_file
from demur.data.tags import as_answer
from demur.errors import InputError
from demur.monitoring.replay import Numbered, by_question, replay
from demur.monitoring.shipped import Shipped
from demur.payoffs import LabelRisk
from demur.percentages import read_number
from demur.programs.decision import OF_EACH_FIELD, flat
from demur.programs.decision_log import OPENING, expected_by_table, starts_a_log
from demur.programs.policy import Policy
from demur.question import NOT_PRESENT, Task
from demur.risk import Risk, RiskLike
from demur.spreadsheet import as_written
from demur.stakes import of_field, parse_risk

NAMES = {
    "id": ID_NAMES,
    "confidence": ("confidence", "rawconfidence", *CONFIDENCE_NAMES),
    "time": ("time", "timestamp"),
}


class Logged(NamedTuple):
    """One decision. `confidence` is calibrated, and NaN for a failure."""

    number: int  # of its row in the log, from 1
    id: str
    answered: bool
    confidence: float
    risk: Risk
    cells: Mapping[str, Any]  # under demur's names for them
    by_table: float | None = None  # the expected payoff, where payoffs are by label

    @property
    def guess(self) -> str:
        return as_text(as_written(self.cells.get("best_guess")))

    @property
    def has_failed(self) -> bool:
        return math.isnan(self.confidence)


@dataclass
class LogFile:
    """`risk` is for the rows that name none. The counts are of what the last pass left out."""

    path: Path
    shipped: Shipped
    risk: RiskLike | None = None
    layout: Layout = Layout()  # noqa: RUF009  # it is frozen
    takes_earlier: bool = True  # whether the rows of the programs that this one was refitted from count
    torn: int = 0
    of_others: int = 0
    of_earlier: int = 0

    def records(self) -> Iterator[Record]:
        """The rows as they stand in the file."""
        self.torn = 0
        try:
            with self.path.open("rb") as file:
                is_own = starts_a_log(file.read(100))
        except OSError as error:
            raise InputError(f"Cannot read the log {self.path}: {error.strerror}.") from None
        if is_own and not self.shipped.policy:
            return self._own_records()
        wanted = (("", NAMES["confidence"]), ("", ID_NAMES if self.shipped.policy else ("action",)))
        return read_file(self.path, NamedColumns(wanted=wanted, encoding=self.layout.encoding, sheet=self.layout.sheet))

    def decisions(self) -> Iterator[Logged]:
        self.of_others = self.of_earlier = 0
        policy, usual = self.shipped.policy, self.shipped.risk
        output = self.shipped.task.output

        def given(risk: Risk) -> Risk:
            its = of_field(risk, output) if output else Risk.parse(risk)
            return usual.given(its) if its else usual

        default = usual if self.risk is None else given(parse_risk(self.risk))

        @lru_cache(maxsize=1024)
        def stakes(risk: str, table: str) -> Risk:
            parse = parse_risk if "=" in risk else partial(Risk.parse, queried=not usual.is_by_row)
            found = given(parse(risk)) if risk else default
            if not table:
                return found
            labelled = LabelRisk(found.correct, found.wrong, found.refuse, tuple(self.shipped.task.labels))
            cells = tuple(map(tuple, json.loads(table)))
            return replace(labelled, table=cells, refuse_labels=getattr(usual, "refuse_labels", ()))

        for rows in by_question(self._named(), policy) if policy else ([row] for row in self._named()):
            number, (place, cells) = rows[0]
            try:
                own, table = cells.get("risk"), cells.get("payoffs")
                text = ",".join(map(str, own)) if isinstance(own, list) else as_text(as_written(own))
                risk = stakes(text, json.dumps(table) if isinstance(table, list) else "")
                name = as_text(cells.get("id")) or str(number)
                yield _replayed(policy, rows, name, risk) if policy else _as_recorded(number, name, risk, cells)
            except InputError as error:
                raise InputError(f"{place}: {error}") from None

    def _named(self) -> Iterator[Numbered]:
        """This program's rows, with their cells under demur's names."""
        for number, (place, given) in enumerate(self.records(), 1):
            cells = named_cells(given, self.shipped.task)
            program = cells["program"] if _is_checksum(cells.get("program")) else self.shipped.checksum
            is_earlier = program != self.shipped.checksum and program in self.shipped.ancestors
            self.of_earlier += is_earlier
            if program == self.shipped.checksum or (is_earlier and self.takes_earlier):
                yield number, Record(place, cells)
            else:
                self.of_others += not is_earlier

    def _own_records(self) -> Iterator[Record]:
        with self.path.open("rb") as file:
            for number, line in enumerate(file, 1):
                # A row that was cut short has no end, so the next one goes on from it.
                start = max(line.rfind(OPENING), 0)
                self.torn += start > 0
                try:
                    yield Record(f"{self.path}, line {number}", dict(json.loads(line[start:])))
                except (ValueError, TypeError):
                    self.torn += bool(line.strip())


def named_cells(given: Mapping[str, Any], task: Task) -> dict[str, Any]:
    """Under demur's names. One field's own cells stand in place of the record's, and its guess is text."""
    cells = dict(zip(known_names(tuple(given)), given.values(), strict=True))
    if task.output:
        opening = f"{task.output}.".casefold()
        own = {
            key[len(opening) :].casefold(): cell
            for key, cell in flat(given).items()
            if key.casefold().startswith(opening)
        }
        cells = {name: cell for name, cell in cells.items() if name not in (*OF_EACH_FIELD, "truth")} | own
    if task.renamed and (former := as_text(as_written(cells.get("best_guess")))) in task.renamed:
        cells["best_guess"] = task.renamed[former]
    if "best_guess" in cells and (task.output or task.tags):
        guess = as_written(cells["best_guess"])
        cells["best_guess"] = as_answer(guess, task) if task.tags else as_text(guess) or NOT_PRESENT
    return cells


@lru_cache(maxsize=256)
def known_names(columns: tuple[str, ...]) -> tuple[str, ...]:
    """The columns in lower case, with the id, the confidence and the time under those names."""
    plain, names = [simplified(column) for column in columns], [c.casefold().replace(" ", "_") for c in columns]
    for at, column in enumerate(columns):  # a user's `Action` must not hide demur's `action`
        if names[at] != column and names[at] in columns:
            names[at] = column
    for name, usual in NAMES.items():
        if name not in names and (found := next((one for one in usual if one in plain), None)):
            names[plain.index(found)] = name
    return tuple(names)


def nested(cell: object) -> Any:
    """A list or an object, which a table holds as JSON."""
    if isinstance(cell, str):
        with suppress(ValueError):
            return json.loads(cell)
        return None
    return cell


def _is_checksum(cell: object) -> bool:
    """`ask` carries the user's own columns through, and one of them may be called `program`."""
    return isinstance(cell, str) and len(cell) == 64 and cell.isalnum()


def _replayed(policy: Policy, rows: Sequence[Numbered], name: str, risk: Risk) -> Logged:
    (number, (_, cells)), decision = replay(policy, rows, risk)
    if decision is None:
        return Logged(number, name, False, math.nan, risk, cells)
    row = Logged(number, name, decision["action"] == "answer", decision["confidence"], risk, cells)
    if not isinstance(risk, LabelRisk):
        return row
    return row._replace(cells={**cells, "best_guess": decision.best_guess}, by_table=expected_by_table(risk, decision))


def _as_recorded(number: int, name: str, risk: Risk, cells: Mapping[str, Any]) -> Logged:
    action = as_text(cells.get("action")).casefold()
    if action not in ("answer", "refuse"):
        raise InputError(
            f"The action is {action or 'missing'}, and not answer or refuse. "
            "A program's log comes from `--log` or from `demur ask --out`."
        )
    if as_text(cells.get("error")):
        return Logged(number, name, False, math.nan, risk, cells)
    given = cells.get("confidence")
    if not 0 <= (confidence := given if type(given) is float else read_number(given)[0]) <= 1:
        raise InputError(f"The confidence is {as_text(given)[:40] or 'empty'}; it must be from 0 to 1.")
    row = Logged(number, name, action == "answer", confidence, risk, cells)
    if not isinstance(risk, LabelRisk):
        return row
    if row.guess not in risk.places:
        raise InputError(f"The best guess {row.guess!r} is no label of this program. Is this another program's log?")
    if "program" in cells and type(cells.get("expected")) is float:
        return row._replace(by_table=cells["expected"])
    rivals = {name: nested(cells.get(name)) for name in ("probabilities", "runners_up")}
    made = {"action": action, "best_guess": row.guess, "confidence": confidence, **rivals}
    return row._replace(by_table=expected_by_table(risk, made))
