"""How a reply names a fixed label: by its key in the list, or by the label itself."""

import re
from dataclasses import dataclass, fields

from demur.question import Task, option_keys

_WHOLE_TOKENS = re.compile(r"[\x00-\x7f\xdf-\xff]*")  # characters that tokenizers seldom split


@dataclass(frozen=True)
class _Keyed(Task):
    @property
    def answers_by_name(self) -> bool:
        return False


def is_keyless(task: Task) -> bool:
    """Labels such as 0 to 29 are listed without keys: beside "13. 12", the reply "12" could mean either."""
    if not task.labels or task.first_naming:
        return False
    by_key = dict(zip(option_keys(len(task.labels)), task.labels, strict=True))
    return any(by_key.get(name.upper(), name) != name for name in task.labels)


def is_by_name(task: Task) -> bool:
    return task.answers_by_name or is_keyless(task)


def for_llama_cpp(task: Task) -> Task:
    """It gives the probability of a character's last piece only. Where the others matter, keys are asked for."""
    if not task.answers_by_name or task.first_naming:
        return task
    starts = {start[0] for name in task.labels if (start := _WHOLE_TOKENS.match(name)) and start[0] != name}
    is_in_doubt = any(sum(name.startswith(start) for name in task.labels) > 1 for start in starts)
    return _Keyed(*(getattr(task, field.name) for field in fields(Task))) if is_in_doubt else task
