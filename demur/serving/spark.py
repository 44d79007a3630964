"""What a worker of `mlflow.pyfunc.spark_udf` needs: one program for all its tasks, and replies as typed columns."""

import json
import sys
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas
import pyarrow
from mlflow.types.schema import Array, Map, Object

from demur.programs.inputs import as_text
from demur.programs.program import Program
from demur.serving.service import Reply, Service
from demur.serving.signature import TEXT, outputs_of


def is_worker() -> bool:
    pyspark = sys.modules.get("pyspark")
    return bool(pyspark and pyspark.TaskContext.get())


def once_for_a_worker(artifacts: Mapping[str, str], own_code: Mapping[str, Any]) -> Service:
    """On a local cluster, or through Spark Connect, MLflow loads the model again for each task."""
    return _service(json.dumps([artifacts, own_code]))


@lru_cache(maxsize=4)
def _service(arguments: str) -> Service:
    return Service(*json.loads(arguments))


class _Texts(pandas.arrays.ArrowExtensionArray):
    """MLflow casts a column of text to `numpy.str_`, which would turn each null into the word "nan"."""

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        return self.to_numpy(object, na_value=None) if np.dtype(dtype).kind == "U" else super().astype(dtype, copy)


def as_frame(replies: Iterable[Reply], program: Program) -> pandas.DataFrame:
    kinds = {str(column.name): column.type for column in outputs_of(program)}
    columns: dict[str, Any] = {name: [] for name in kinds}
    for reply in replies:
        for name, kind in kinds.items():
            columns[name].append(_cell(reply.get(name), kind))
    texts = {name: _Texts(pyarrow.array(columns[name], pyarrow.string())) for name in kinds if kinds[name] == TEXT}
    return pandas.DataFrame(columns | texts)


def _cell(value: Any, kind: Any) -> Any:
    """MLflow takes no null for a map, a struct or a list of structs."""
    if isinstance(kind, Object):
        return {one.name: _cell((value or {}).get(one.name), one.dtype) for one in kind.properties}
    if isinstance(kind, Map):
        return value or {}
    if isinstance(kind, Array):
        return value or [] if isinstance(kind.dtype, Object) else value
    return as_text(value) if kind == TEXT and value is not None else value
