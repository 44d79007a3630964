"""Several outputs from one call of a module."""

import asyncio
import json
from pathlib import Path

import dspy
import mlflow
import pandas
import pytest
import receipts
from receipts import OUTPUTS, doubts_vendor, examples, gold, invents_total, model, reader, text

import demur
from demur import InputError, Layout

pytestmark = pytest.mark.slow
QUICK = {"auto": "light", "demos": False, "validation_rows": 80, "test_rows": 60}
SURE, BAD_TOTAL, BAD_VENDOR, NO_TAX = 1001, 1004, 1005, 1002


def compiled(rows=None, lm=None, risk="1,-4", **options):
    optimizer = demur.RiskOptimizer(risk, output=OUTPUTS, model=lm or model(), **QUICK | options)
    return optimizer.compile(reader(), trainset=rows or examples(180))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    out = tmp_path_factory.mktemp("receipts")
    return compiled(out=out, cache=False), out


def loaded(saved, lm=None, **options):
    return demur.load(saved[1], lm or model(), module=reader(), **options)


def test_one_call_decides_each_field_and_only_the_unsure_go_to_a_person(saved):
    program = loaded(saved, lm := model())
    sure, total, vendor = (program(text=text(n)) for n in (SURE, BAD_TOTAL, BAD_VENDOR))
    assert lm.engine.read == [SURE, BAD_TOTAL, BAD_VENDOR]
    assert (sure.action, sure.to_review, sure.answer) == ("answer", [], gold(SURE) | {"total": 2001.5})
    assert (total.action, total.to_review, total.answer, total.error) == ("refuse", ["total"], None, None)
    assert total.fields["total"].best_guess == 7.25 and total.fields["vendor"].answer == gold(BAD_TOTAL)["vendor"]
    assert vendor.to_review == ["vendor"] and vendor.confidence == vendor.fields["vendor"].confidence < 0.5
    assert saved[0](text=text(BAD_TOTAL)).as_dict() == total.as_dict() == json.loads(json.dumps(total.as_dict()))
    assert asyncio.run(program.acall(text=text(BAD_TOTAL))).to_review == ["total"]


def test_not_present_is_an_answer(saved):
    decision = loaded(saved)(text=text(NO_TAX))
    assert decision.action == decision.fields["tax"].action == "answer" and decision.answer["tax"] is None


def test_the_report_has_each_field_whole_records_and_what_is_left_to_people(saved):
    report, rows = saved[0].report, pandas.read_csv(saved[1] / "predictions.csv")
    tested = rows[(rows.method == "compiled") & (rows.field == "total")].id - 1
    bad_total, bad_vendor = tested.map(invents_total), tested.map(doubts_vendor)
    total = report["fields"]["total"]["methods"]
    assert (total["compiled"]["wrong"], total["compiled"]["refused"]) == (0, bad_total.sum())
    assert total["module"]["wrong"] == bad_total.sum() and report["split"]["test"] == len(tested) == 60
    assert report["records"]["untouched"] == pytest.approx((~bad_total & ~bad_vendor).mean())
    assert report["records"]["to_review"] == pytest.approx(1000 * (bad_total.sum() + bad_vendor.sum()) / 60)
    ours, whole = (report["methods"][name] for name in ("compiled", "whole records"))
    assert ours["n"] == 180 and ours["calls_per_decision"] == 1 and ours["S"] > whole["S"]
    assert ours["S"] == pytest.approx(sum(one["methods"]["compiled"]["S"] for one in report["fields"].values()) / 3)
    assert "by field" in (saved[1] / "report.html").read_text()


def test_a_field_that_does_not_parse_fails_alone(saved):
    decision = loaded(saved, lm := model(garbled=lambda n: True))(text=text(SURE))
    assert decision.to_review == ["total"] and "total" in decision.fields["total"].error and decision.error is None
    assert decision.fields["vendor"].action == "answer" and lm.engine.read == [SURE]


@pytest.mark.parametrize("adapter", [dspy.ChatAdapter(), dspy.JSONAdapter(), dspy.XMLAdapter()], ids=type)
def test_each_of_dspys_adapters_can_lose_one_field_and_keep_the_others(adapter):
    from demur.signatures.lenient import lenient

    reply = adapter.format_assistant_message_content(receipts.Receipt, {"vendor": "A", "total": "much", "tax": "VAT"})
    parsed = lenient(adapter, OUTPUTS, unread := set()).parse(receipts.Receipt, reply)
    assert parsed == {"vendor": "A", "total": None, "tax": "VAT"} and unread == {"total"}


def test_payoffs_are_by_field_in_a_compile_and_in_a_request(saved):
    program = loaded(saved)
    assert program(text=text(BAD_TOTAL), risk={"total": "1,0"}).action == "answer"
    assert program(text=text(SURE), risk="1,-4; vendor=1,-100000").to_review == ["vendor"]
    assert loaded(saved, risk={"*": "1,-100000", "tax": "1,0"})(text=text(SURE)).to_review == ["vendor", "total"]
    with pytest.raises(InputError, match="names 'totl'"):
        program(text=text(SURE), risk={"totl": "1,0"})
    with pytest.raises(InputError, match="no payoffs for 'vendor'"):
        compiled(risk={"total": "1,-4"})


def by_amount(inputs, prediction):
    return demur.Risk(1, -100_000 if prediction.total > 2000 else -4)


def near_enough(example, prediction):
    return prediction.vendor.startswith(("Shop", "Receipt"))


def test_a_field_has_its_own_metric_risk_function_and_cap():
    own = {"metric": {"vendor": near_enough}, "max_refusals": {"tax": 0.5}, "out": "out"}
    report = compiled(risk={"*": "1,-4", "total": by_amount}, **own).report
    assert report["fields"]["vendor"]["methods"]["module"]["wrong"] == 0 < report["methods"]["module"]["wrong"]
    assert report["fields"]["tax"]["caps"]["max_refusals"] == 0.5 and report["fields"]["total"]["caps"] is None
    with pytest.raises(InputError, match="by_amount"):
        demur.load("out", model(), module=reader())
    program = demur.load("out", model(), module=reader(), risk={"total": by_amount})
    assert [program(text=text(n)).to_review for n in (901, SURE)] == [[], ["total"]]
    assert program(text=text(SURE)).risk == "1,-4; total=1,-100000"


def test_a_field_with_few_labels_borrows_what_the_signals_mean_from_the_others():
    rows = [row if n % 30 == 1 else row.without("vendor").with_inputs("text") for n, row in enumerate(examples(180))]
    program = compiled(rows, signals=[])
    assert program.report["fields"]["vendor"].get("methods", {"compiled": {"n": 0}})["compiled"]["n"] <= 6
    assert program(text=text(SURE)).fields["vendor"].confidence > 0.85


def test_samples_are_drawn_once_for_all_fields_and_an_own_signal_gives_a_number_for_each():
    from demur.programs.chain import Chain
    from demur.programs.record import Record
    from demur.programs.signals.own import Checker
    from demur.programs.signals.samples import SampleAgreement
    from demur.programs.skills.confidence import CombinedConfidence
    from demur.programs.skills.expected_value import ExactExpectedValue
    from demur.programs.skills.fill import Fill

    tasks = [demur.Task(free_text=True, output=name) for name in OUTPUTS]
    signals = {"samples": SampleAgreement(fill := Fill(tasks)), "own": Checker(lambda inputs, prediction: {"total": 3})}
    skills = fill, CombinedConfidence(signals), ExactExpectedValue()
    with dspy.context(lm=(lm := model())):
        decision = Record({task.output: Chain(*skills, task=task, risk="1,-4") for task in tasks})(text(SURE))
    assert lm.engine.read == [SURE] * 4
    assert [one.signals for one in decision.fields.values()] == [{"samples": 0.875, "own": n} for n in (0, 3, 0)]


def test_a_file_of_open_fields_needs_no_module():
    pandas.DataFrame({"text": text(n), **gold(n)} for n in range(180)).to_csv("receipts.csv", index=False)
    layout = Layout(answer_column=OUTPUTS)
    report = demur.compile("receipts.csv", risk="1,-4", layout=layout, free_text=True, model=model(), **QUICK).report
    assert report["methods"]["compiled"]["wrong"] == 0 < report["methods"]["no-risk"]["wrong"]
    with dspy.context(adapter=dspy.ChatAdapter()):  # the host's is not the program's
        decided = demur.load("compiled", lm := model()).decide(pandas.DataFrame({"text": [text(SURE), text(1004)]}))
    assert decided.to_review.tolist() == [[], ["total"]] and sorted(lm.engine.read) == [SURE, 1004]
    assert decided["total.best_guess"].tolist() == ["2001.50", "7.25"] and decided["tax.answer"][0] == "VAT"


def test_the_log_is_labelled_and_checked_field_by_field(saved, cli):
    loaded(saved, log="log.jsonl").batch([{"text": text(n)} for n in range(2000, 2300)])
    assert "Shop" in json.loads(Path("log.jsonl").read_text().splitlines()[1])["fields"]["vendor"]["best_guess"]
    assert cli("label", "log.jsonl", "--program", saved[1], "--count", 80).code == 0
    sheet = pandas.read_csv("to_label.csv")
    numbers = sheet.text.str.split().str[1].astype(int)
    for name in OUTPUTS:
        sheet[f"{name}.truth"] = [gold(n)[name] or "none" for n in numbers]
    sheet.to_csv("right.csv", index=False)
    sheet.assign(**{"vendor.truth": "Another shop"}).to_csv("wrong.csv", index=False)
    right, wrong = (demur.check("log.jsonl", saved[1], f"{name}.csv") for name in ("right", "wrong"))
    assert right["status"] == "ok" and [
        one["measured"]["error_rate"] for one in right["fields"].values()
    ] == pytest.approx([0] * 3, abs=0.02)
    assert wrong["status"] == "broken" and wrong["verdict"].startswith("vendor: ")
    assert wrong["fields"]["total"]["status"] == "ok"
    ran = cli("check", "log.jsonl", "--program", saved[1], "--labelled", "wrong.csv")
    assert ran.code == 3 and "tax: 300 decisions" in ran.out


def test_an_export_serves_the_fields(saved, serve, monkeypatch):
    monkeypatch.setenv("DEMUR_API_BASE", serve(lambda call: "OK").url)  # for the call that it makes as it loads
    demur.export(saved[0], "model", module="receipts:reader")
    served = mlflow.pyfunc.load_model("model")
    served.unwrap_python_model().program.lm = model()
    [reply] = served.predict([{"text": text(BAD_TOTAL)}])
    assert reply["to_review"] == ["total"] and reply["fields"]["vendor"]["answer"] == gold(BAD_TOTAL)["vendor"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"metric": near_enough}, "say which a metric judges"),
        ({"max_error": {"sum": 0.1}}, "names 'sum'"),
        ({"optimizer": "bootstrap"}, "optimizer"),
        ({"refuse_labels": ["VAT"]}, "three payoffs for each field"),
    ],
)
def test_what_several_outputs_cannot_take_is_said(options, cause):
    with pytest.raises(InputError, match=cause):
        compiled(**options)
