"""The notes on a queue: how its figures were made, and what its memory does."""

from demur.eval.reports.tables import gap, percent
from demur.eval.reports.verdict import direction
from demur.reports import Difference, MemoryReport, RunFields

WORTH_A_WORD = 0.02  # the share of the text that is not read
MOST_COLUMNS_NAMED = 4


def testing_notes(run: RunFields) -> list[str]:
    how, notes = run.get("tested_on"), []
    learns = "memory" in run and run["memory"]["use"] != "unused"
    if how == "newest":
        then = " The memory has since learnt those too." + " So the error cap is approximate." * ("max_error" in run)
        notes.append(
            f"These figures are from the newest rows, by a program fitted on those before them. The intervals "
            f"allow for how much one stretch of time has differed from another.{then * learns}"
        )
    elif learns and how != "given":
        notes.append(
            "The memory has learnt the test rows too, so each was scored without itself and its "
            f"{'group' if how == 'groups' else 'copies'}. The mix and the calibrator were chosen on the other rows."
        )
    if run.get("near_copies") and how != "newest":
        notes.append(
            f"{run['near_copies']:,} rows have near copies, such as a quoted reply or another order number. The "
            "figures are for questions whose like has not been seen."
        )
    if "if_copies_recur" in run:
        summary = run["if_copies_recur"]["summary"]
        notes[-1] += f" If such copies keep coming in new traffic, expect more: {summary[0].lower()}{summary[1:]}"
    return [*notes, *run.get("hints", ())]


def memory_notes(memory: MemoryReport, on_test: Difference | None) -> list[str]:
    """`on_test` is the compiled program minus the memory alone, where they differ."""
    notes = []
    if on_test:
        how = (
            "advises the memory where that is unsure"
            if memory["use"] == "advised"
            else "did better than the memory, so the program has none"
        )
        noise = "" if direction(on_test) else ", which is within noise"
        notes.append(f"The model {how}. On the test it adds {gap(on_test)} to the memory alone{noise}.")
    elif adds := memory["model_adds"]:
        notes.append(
            "The model adds nothing that validation can show to be worth its calls, so the memory answers alone. "
            f"At best it added {gap(adds)}, on {adds['n']} questions."
        )
    if doubling := memory["last_doubling"]:
        half, whole = memory["learning_curve"][-2:]
        outlook = {
            1: "More labels would probably pay",
            0: "The data cannot tell whether more labels would pay",
            -1: "More labels like these would not pay",
        }
        notes.append(
            f"{outlook[direction(doubling)]}: from {half['rows']:,} rows to {whole['rows']:,}, the memory's accuracy "
            f"went from {percent(half['accuracy'])} to {percent(whole['accuracy'])}, and its score by {gap(doubling)}."
        )
    if memory["use"] != "unused":
        notes += _reading_notes(memory)
        notes.append("program.json now holds the text of your labelled rows. --no-demos keeps them out.")
    return notes


def _reading_notes(memory: MemoryReport) -> list[str]:
    parts = [
        f"{one['view']} as a category"
        if one["by"] == "category"
        else f"the {one['by']} of {one['view']} ({one['weight']:.0%})"
        for one in memory.get("reads", ())
    ]
    notes = [f"The memory goes by {', '.join(parts)}."]
    unread = memory["unread"]
    if unread["unknown_to_embedder"] + unread["past_embedder"] + unread["altogether"] >= WORTH_A_WORD:
        shares = {
            "is unknown to the embedder": unread["unknown_to_embedder"],
            "lies past the embedder's limit": unread["past_embedder"],
        }
        known = "".join(f"{share:.0%} {what}, and " for what, share in shares.items() if share >= 0.005)
        notes[0] += f" Of the text, {known}{unread['altogether']:.0%} is not read at all."
    if (decay := memory.get("decay", 1)) < 1:
        notes.append(f"The new rows are labelled unlike the old, so an older row counts {decay:g} times as much.")
    if useful := memory.get("useful_columns", [])[:MOST_COLUMNS_NAMED]:
        gains = ", ".join(f"{percent(one['accuracy_with'])} with {one['column']!r}" for one in useful)
        notes.append(
            f"An unused column would help: held-out accuracy is {percent(useful[0]['accuracy_without'])}, and {gains}. "
            "Add one as a further --question-column only if it is known when a question arrives, since a column "
            "that is filled in later gives the answer away."
        )
    return notes
