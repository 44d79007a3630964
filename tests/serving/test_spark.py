"""Exports on real Spark, with executors in processes of their own."""

import json
import shutil
import sys
from pathlib import Path

import dspy
import mlflow
import pandas
import pytest

import demur
from demur import Layout

import modules
from conftest import ROOT
from routing import tickets
from scripted import Reply, Student, items

pyspark = pytest.importorskip("pyspark")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("java"), reason="Spark needs Java")]
KEY = "dummy-key-of-the-executors"


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    from pyspark.sql import SparkSession

    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.executor.memory": "512m",
        "spark.ui.enabled": "false",
        "spark.task.maxFailures": "1",
        "spark.local.dir": tmp_path_factory.mktemp("spark"),
        "spark.executorEnv.DEMUR_API_KEY": KEY,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        session = SparkSession.builder.master("local-cluster[2,1,512]").config(map=settings).getOrCreate()
        yield session
        session.stop()


def decided(spark, rows, *columns, address="", partitions=2):
    from pyspark.sql.functions import struct

    udf = mlflow.pyfunc.spark_udf(spark, "served", extra_env={"DEMUR_API_BASE": address})
    assert KEY.encode() not in pyspark.cloudpickle.dumps(udf.__wrapped__.func)
    table = spark.createDataFrame([{**row, "place": at} for at, row in enumerate(rows)]).repartition(partitions)
    found = table.select("place", udf(*columns or [struct(*rows[0])]).alias("decision")).collect()
    return [row.decision.asDict(recursive=True) for row in sorted(found)]


def asked(cli, rows, *flags):
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return cli("ask", "--program", "compiled", "--data", "rows.jsonl", "--json", *flags).lines


def essence(decisions):
    return [(one["action"], one["answer"], one["best_guess"], pytest.approx(one["confidence"])) for one in decisions]


def test_a_memory_decides_as_ask_does_with_real_nulls_and_failed_rows(spark, cli):
    rows = [{"Subject": row["text"], "Body": f"From room {len(row['id'])}", **row} for row in tickets(160)]
    layout = Layout(question_column=["Subject", "Body"])
    demur.compile(rows[:120], risk="1,-8", memory_only=True, embedder="none", layout=layout)
    demur.export("compiled", "served")
    good = [{"id": n, "Subject": row["Subject"], "Body": row["Body"], "risk": None} for n, row in enumerate(rows[120:])]
    good[0]["risk"] = "1,0"
    bad = [good[1] | {"id": None, "Subject": None, "Body": " "}, good[2] | {"risk": "high"}]
    *decisions, blank, mispriced = decided(spark, good + bad)
    assert essence(decisions) == essence(asked(cli, good))
    assert {one["action"] for one in decisions} == {"answer", "refuse"} and decisions[0]["nearest"][0]["label"]
    assert [(one["request_id"], one["error"]) for one in decisions] == [(str(n), None) for n in range(40)]
    assert (blank["action"], blank["best_guess"], blank["confidence"]) == ("refuse", None, None)
    assert "question is missing" in blank["error"] and "high" in mispriced["error"] and mispriced["request_id"] == "2"
    assert essence(decided(spark, good, "Subject", "Body", "risk")) == essence(decisions)


def test_a_model_is_loaded_once_a_worker_and_takes_the_executors_key(spark, cli, serve):
    endpoint = serve(Student())
    demur.compile(items(60), risk="1,-2", model="scripted", api_base=endpoint.url, max_calls=150)
    demur.export("compiled", "served")
    rows = [{"question": one.question, "choices": list(one.choices)} for one in items(30, 100)]
    endpoint.requests.clear()
    *decisions, bad = decided(
        spark, [*rows, {"question": "Which?", "choices": None}], address=endpoint.url, partitions=8
    )
    assert 1 <= sum(b"Reply with OK" in request for request in endpoint.requests) <= 2
    assert endpoint.last[1]["Authorization"] == f"Bearer {KEY}" and "choices" in bad["error"]
    assert essence(decisions) == essence(asked(cli, rows, "--api-base", endpoint.url))
    assert not [path for path in Path("served").rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


def test_a_modules_prediction_is_json(spark, cli, serve, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests")
    endpoint = serve(lambda call: Reply("OK") if "Reply with OK" in call.text else modules.Shopkeeper()(call))
    with dspy.context(lm=modules.lm_at(endpoint)):
        demur.compile(modules.examples(60), module="modules:TwoSteps", risk="1,-2", demos=False, max_calls=400)
    demur.export("compiled", "served", module="modules:TwoSteps")
    rows = [dict(one.inputs()) for one in modules.examples(12, 100)]
    decisions = decided(spark, rows, address=endpoint.url)
    expected = asked(cli, rows, "--module", "modules:TwoSteps", "--api-base", endpoint.url)
    assert essence(decisions) == essence(expected)
    assert [json.loads(one["prediction"]) for one in decisions] == [one["prediction"] for one in expected]


def test_fields_are_a_struct_and_label_sets_a_list(spark, cli):
    rows = [
        row | {"text": f"{row['text']} {n % 2 * 'large'}", "the size": ["s", "s|l"][n % 2]}
        for n, row in enumerate(tickets(140))
    ]
    layout = Layout(answer_column=["label", "the size"])
    demur.compile(rows[:120], risk="1,-8", memory_only=True, embedder="none", layout=layout, label_separator="|")
    demur.export("compiled", "served")
    good = pandas.DataFrame(rows[120:])[["text"]].to_dict("records")
    *decisions, blank = decided(spark, [*good, {"text": ""}], "text")
    expected = asked(cli, good)
    for name in layout.answer_column:
        assert essence(one["fields"][name] for one in decisions) == essence(one["fields"][name] for one in expected)
    assert [one["to_review"] for one in decisions] == [one["to_review"] for one in expected]
    assert decisions[1]["fields"]["the size"]["answer"] == ["l", "s"]
    assert blank["error"] and blank["fields"]["label"]["answer"] is None
