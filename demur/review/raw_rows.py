"""Review a file that has no labels yet."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from demur.cells import as_text, id_key
from demur.data.joining import Given
from demur.labelling.guesses import add_guesses
from demur.labelling.outlook import FEWEST_AT_RANDOM, outlook
from demur.labelling.picker import Pick, Picker
from demur.labelling.raw import Labelled, RawRow
from demur.programs.decision import Guess
from demur.review.items import Ask, Cells, Item, Progress, Round
from demur.risk import Risk

BATCH, SPARE = 50, 300  # rows. The spare ones are random, and served only if people outrun the learning.
WHY = {True: "Drawn at random, to measure by", False: "Picked, since it has much to teach"}


@dataclass
class RawRows:
    picker: Picker
    risk: Risk
    flags: list[str]  # of the compile
    model: tuple[Any, str | None] | None = None  # and its address, until it has given its guesses
    action: str = field(default="Write the program", init=False)

    def __post_init__(self) -> None:
        self.name, self.tasks = self.picker.raw.name, [self.picker.raw.task]

    def key_of(self, row: Cells) -> str:
        return id_key(as_text(row.get("id")))

    def opening(self, rows: Sequence[Cells]) -> tuple[Round, Sequence[Cells]]:
        """Random rows need no embedder."""
        return Round(self._spare([one.row for one in self._labelled(rows)])), ()

    def learn(self, rows: Sequence[Cells], taken: Collection[str]) -> Round:
        picker, labelled = self.picker, self._labelled(rows)
        if self.model:
            model, self.model = self.model, None
            add_guesses(picker, *model)
        memory, held = picker.memory(labelled), [picker.raw.rows[key] for key in taken]
        picks = picker.batch(BATCH, labelled, memory, held)
        picks += [Pick(row, row in picker.lane) for row in held]  # in case their tabs are closed
        guesses = memory.guesses(memory.index.match([pick.row.text for pick in picks], picker.embed)) if picks else []
        spare = self._spare([*(one.row for one in labelled), *(pick.row for pick in picks)])
        return Round([*map(self._item, picks, guesses), *spare], self._progress(labelled))

    def command(self) -> list[str]:
        return ["compile", *self.flags]

    def _labelled(self, rows: Sequence[Cells]) -> list[Labelled]:
        return self.picker.raw.labelled(Given("--out", as_text(row.get("id")), row["truth"], dict(row)) for row in rows)

    def _spare(self, gone: Sequence[RawRow]) -> list[Item]:
        return [self._item(Pick(row, True), None) for row in self.picker.undrawn(gone)[:SPARE]]

    def _item(self, pick: Pick, guess: Guess | None) -> Item:
        ask = Ask.of(self.tasks[0], guess, is_blind=pick.is_random)
        return Item(id_key(pick.row.id), pick.as_row(), ["id", *pick.row.cells], WHY[pick.is_random], [ask])

    def _progress(self, labelled: Sequence[Labelled]) -> Progress:
        risk = self.risk
        payoffs = f"A right label earns {risk.correct:g}, a wrong one {risk.wrong:g}, and a person {risk.refuse:g}."
        if not (found := outlook(self.picker, labelled, self.risk)):
            drawn = sum(one.is_random and bool(one.label) for one in labelled)
            return Progress(f"The figures come with {FEWEST_AT_RANDOM} random rows. There are {drawn}.", (), [payoffs])
        return Progress(found.advice, found.figures, [f"From {found.drawn:,} random rows, each held out. {payoffs}"])
