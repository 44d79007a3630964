"""Datasets on the Hugging Face hub: the paper's by name, and any other by its id."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from demur.data.tables import Record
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
EVALUATION_SPLITS = ("test", "validation", "val", "dev")  # in order of preference


def read_hub(name: str, seed: int) -> tuple[Iterator[Record], Iterator[Record] | None]:
    """The records to fit on, and those of the evaluation split if there is one. An id may end in `:config`."""
    repo, _, config = name.partition(":")
    source = NAMED.get(name.lower()) or Source(repo, config or None)
    splits = _download(source)
    if name.lower() not in NAMED:
        # Some datasets publish a test split with its labels hidden as -1.
        usable = [key for key in splits if "label" not in splits[key].features or set(splits[key]["label"]) != {-1}]
        evaluation = next((key for key in EVALUATION_SPLITS if key in usable and len(usable) > 1), None)
        source = Source(repo, source.config, tuple(key for key in usable if key != evaluation), evaluation)

    def records(*keys: str) -> Iterator[Record]:
        for key in keys:
            for record in dataset_records(splits[key], f"{name} ({key})"):
                yield _gpqa(record, seed) if source == NAMED["gpqa"] else record

    return records(*source.fitting), records(source.evaluation) if source.evaluation else None


def dataset_records(dataset: Any, name: str) -> Iterator[Record]:
    """Class labels arrive as numbers; their names are what a model can read. MMLU's are letters, and mark positions."""
    class_names = {column: kind.names for column, kind in dataset.features.items() if hasattr(kind, "names")}
    if {"choices", "options"} & set(dataset.features):
        class_names = {}
    for number, row in enumerate(dataset, 1):
        named = {column: names[row[column]] if row[column] >= 0 else None for column, names in class_names.items()}
        yield Record(f"{name}, row {number}", row | named)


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
