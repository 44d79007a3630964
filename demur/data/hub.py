"""Datasets on the Hugging Face hub: the paper's by name, and any other by its id."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from demur.data.columns import Layout
from demur.data.parts import EVALUATION_SPLITS as EVALUATION_SPLITS
from demur.data.parts import share_out
from demur.data.tables import Record, with_class_names
from demur.errors import InputError


@dataclass(frozen=True)
class Source:
    repo: str
    config: str | None = None
    fitting: tuple[str, ...] = ()  # splits that demonstrations and calibration may come from
    evaluation: str | None = None


NAMED = {
    "medqa": Source("GBaker/MedQA-USMLE-4-options-hf", None, ("train",), "test"),
    # The paper scores MMLU's validation split, which leaves its large test split free for fitting.
    "mmlu": Source("cais/mmlu", "all", ("dev", "test"), "validation"),
    "gpqa": Source("Idavidrein/gpqa", "gpqa_main", ("train",)),
    "arc-easy": Source("allenai/ai2_arc", "ARC-Easy", ("train",), "test"),
    "mmlu-pro": Source("TIGER-Lab/MMLU-Pro", None, ("validation",), "test"),
}


def read_hub(
    name: str, seed: int, labelled_as: Layout | None = None
) -> tuple[Iterator[Record], Iterator[Record] | None]:
    """The records to fit on, and those of the evaluation split if there is one. An id may end in `:config`."""
    repo, _, config = name.partition(":")
    source = NAMED.get(name.lower()) or Source(repo, config or None)
    splits = _download(source)

    def records(*keys: str) -> Iterator[Record]:
        for key in keys:
            for record in dataset_records(splits[key], f"{name} ({key})"):
                yield _gpqa(record, seed) if source == NAMED["gpqa"] else record

    fitting, evaluation = source.fitting, source.evaluation
    if name.lower() not in NAMED:
        fitting, evaluation = share_out(splits, records, labelled_as)
    return records(*fitting), records(evaluation) if evaluation else None


def dataset_records(dataset: Any, name: str) -> Iterator[Record]:
    class_names = {column: kind.names for column, kind in dataset.features.items() if hasattr(kind, "names")}
    for number, row in enumerate(with_class_names(dataset, tuple(dataset.features), class_names), 1):
        yield Record(f"{name}, row {number}", row)


def _download(source: Source) -> Any:
    import datasets

    try:
        return datasets.load_dataset(source.repo, source.config)
    except Exception as error:  # datasets lets its HTTP library's own errors through
        cause = str(error).strip().partition("\n")[0]
        if source == NAMED["gpqa"] or "gated" in str(error).lower():
            raise InputError(
                f"Could not load {source.repo}, which is gated. Accept its terms at "
                f"https://huggingface.co/datasets/{source.repo}, then run `hf auth login` or set HF_TOKEN. ({cause})"
            ) from None
        raise InputError(
            f"{source.repo} is not a file here, and could not be loaded from the Hugging Face hub. Check the name "
            f"and the network, or give a local file. ({cause})"
        ) from None


def _gpqa(record: Record, seed: int) -> Record:
    """GPQA lists the right answer first."""
    row = record.cells
    choices = [row["Correct Answer"], *(row[f"Incorrect Answer {n}"] for n in (1, 2, 3))]
    random.Random(f"{seed} {row['Question']}").shuffle(choices)
    cells = {"question": row["Question"], "choices": choices, "answer": choices.index(row["Correct Answer"])}
    return Record(record.place, cells | {"id": row.get("Record ID")})
