"""Files as ticket systems export them."""

import json
from pathlib import Path

import numpy as np
import onnx
import pandas
import pytest
from huggingface_hub.errors import EntryNotFoundError
from onnx import numpy_helper, parser
from tokenizers import Tokenizer, models, pre_tokenizers

from demur import InputError, Layout, Risk, Task
from demur.data.dataset import load_dataset
from demur.data.labels import read_labels
from demur.data.payoffs import by_label
from demur.data.times import as_times
from demur.models.embedder import connect_embedder

from routing import compiled, tickets

ROWS = "".join(f"ticket {n},{'ab'[n % 2]}\n" for n in range(6))
TASK = Task(labels=dict.fromkeys(("fraud", "other"), ""))


def saved(text, name="export.csv"):
    Path(name).write_text(text, encoding="utf-8")
    return name


def answers(dataset):
    return "".join(row.answer for row in dataset.questions)


def test_a_repeated_column_matters_only_where_it_is_read():
    assert answers(load_dataset(saved("text,label,Tag,Tag\n" + ROWS.replace("\n", ",x,y\n")))) == "ababab"
    with pytest.raises(InputError, match="two columns called 'label'"):
        load_dataset(saved("text,label,label\n" + ROWS.replace("\n", ",x\n")))


@pytest.mark.parametrize("footer", ['\n\n"Open cases"\n"Confidential"\n', ",\n,\nOpen cases,\nConfidential,\n"])
def test_lines_under_the_table_are_left_out_and_named(footer):
    with pytest.warns(UserWarning, match="line 10: Left out what stands under the table, from 'Open cases'"):
        assert answers(load_dataset(saved("text,label\n" + ROWS + footer))) == "ababab"
    assert answers(load_dataset(saved("text,label\n" + ROWS + "\nlate ticket,a\n"))) == "abababa"


@pytest.mark.parametrize("cell", ['{"choices": ["X"]}', {"display_value": "X", "link": "l"}, ["X"], '["X"]'])
def test_one_label_inside_json_is_that_label(cell):
    rows = [{"text": f"t{n}", "label": "ab"[n % 2]} for n in range(6)]
    wrapped = json.loads(json.dumps(cell).replace("X", "a"))
    assert answers(load_dataset([*rows, {"text": "last", "label": wrapped}])) == "abababa"


def test_two_labels_inside_json_are_a_set():
    dataset = load_dataset([{"text": "t", "label": "a"}, {"text": "u", "label": '{"choices": ["b", "a"]}'}])
    assert [json.loads(row.answer) for row in dataset.questions] == [["a"], ["a", "b"]]


@pytest.mark.parametrize(
    ("cell", "why"),
    [({"x": 1}, "holds objects"), ({"display_value": ""}, "is empty")],
)
def test_other_json_in_a_label_stops_at_its_row(cell, why):
    with pytest.raises(InputError, match=why):
        load_dataset([{"text": "t", "label": "a"}, {"text": "u", "label": cell}])


def test_rows_with_no_text_are_counted_and_named():
    with pytest.warns(UserWarning, match=r"no text \(2\).*line 2.*line 9"):
        assert answers(load_dataset(saved("text,label\n,a\n" + ROWS + " ,b\n"))) == "ababab"


@pytest.mark.slow
def test_a_row_with_no_text_keeps_its_place_among_the_decisions():
    decided = compiled(tickets(40)).program.decide(pandas.DataFrame({"text": ["item 1 about fraud", None, "legal"]}))
    assert list(decided.error.notna()) == [False, True, False] and decided.action[1] == "refuse"


def test_a_title_that_is_not_read_gets_a_warning():
    with pytest.warns(UserWarning, match="--question-column 'title' --question-column 'body'"):
        load_dataset([{"title": "Help", "body": f"ticket {n}", "label": "ab"[n % 2]} for n in range(6)])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("l.csv", "label,meaning\na,The first\nb,The second\n"),
        ("l.csv", "Label,Definition\na,The first\nb,The second\n"),
        ("l.json", '[{"name": "a", "description": "The first"}, {"name": "b", "description": "The second"}]'),
        ("l.json", '{"a": "The first", "b": "The second"}'),
    ],
)
def test_labels_keep_their_descriptions(name, text):
    assert read_labels(saved(text, name), Layout()) == {"a": "The first", "b": "The second"}


def test_a_json_list_of_names_is_a_list_of_labels():
    assert read_labels(saved('["a", "b"]', "l.json"), Layout()) == {"a": "", "b": ""}


def test_another_column_of_words_is_pointed_out_and_not_taken_for_the_description():
    with pytest.warns(UserWarning, match="If the column 'owner'"):
        assert read_labels(saved("label,owner\na,The desk\nb,The floor\n"), Layout()) == {"a": "", "b": ""}


def priced(payoff):
    return by_label(Risk(0, -10, -3), TASK, [{"label": "fraud", "action": "*", "payoff": payoff}], (), "utf-8")


@pytest.mark.parametrize(
    ("text", "amount"), [("-$100", -100), ("(30)", -30), ("-1,000.00", -1000), ("-1.000,50 €", -1000.5), ("-2,5", -2.5)]
)
def test_payoffs_are_read_as_spreadsheets_show_money(text, amount):
    assert priced(text).earned("wrong", "fraud", "other") == amount


def test_a_wrong_label_that_pays_more_than_the_right_one_is_an_error():
    with pytest.raises(InputError, match="A cost is a negative number"):
        priced("100")


@pytest.mark.parametrize(
    "cells",
    [
        ["2026-01-31 09:00", "2026-02-01T08:00Z"],
        ["2015/4/6", "2015/10/1"],
        ["31/01/2026", "01/02/2026"],
        ["9", "10"],
        ["3/4/26 9:05", "3/25/26 8:00"],
    ],
)
def test_times_keep_their_order(cells):
    first, second = as_times(cells, cells)
    assert first < second


def test_times_that_cannot_be_ordered_are_named():
    with pytest.raises(InputError, match="line 3: The time 'soon'"):
        as_times(["2026-01-31", "soon"], ["line 2", "line 3"])
    with pytest.raises(InputError, match="the day or the month"):
        as_times(["01/05/2026", "02/03/2026", "01/04/2026"], "abc")


def embedder_folder(graph, **settings):
    """Its words are `a`, `b` and `query`, and each one's vector is its own axis."""
    tokenizer = Tokenizer(models.WordLevel({"a": 0, "b": 1, "query": 2, "[UNK]": 3}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    folder = Path("embedder")
    (folder / "1_Pooling").mkdir(parents=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g (int64[n, t] input_ids) => {graph}')
    model.graph.initializer.append(numpy_helper.from_array(np.eye(4, 600, dtype=np.float32), "table"))
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="model.onnx_data")
    files = {"pooling": "1_Pooling/config.json", "prompts": "config_sentence_transformers.json"}
    for name, content in settings.items():
        (folder / files[name]).write_text(json.dumps(content))
    return folder


TOKENS = "(float[n, t, 600] tokens) { tokens = Gather(table, input_ids) }"
POOLED = "(float[n, 600] v) { tokens = Gather(table, input_ids) v = ReduceMax<axes = [1], keepdims = 0>(tokens) }"


@pytest.mark.parametrize(
    ("graph", "settings", "expected"),
    [
        (TOKENS, {}, [2, 1, 0]),
        (POOLED, {}, [1, 1, 0]),
        (TOKENS, {"pooling": {"pooling_mode_cls_token": True}}, [0, 1, 0]),
        (TOKENS, {"prompts": {"prompts": {"query": "query "}}}, [2, 1, 1]),
    ],
)
def test_an_embedder_is_pooled_and_prefixed_as_its_authors_say(graph, settings, expected):
    [vector] = connect_embedder(embedder_folder(graph, **settings))(["b a a"])
    assert vector[:3] == pytest.approx(expected / np.linalg.norm(expected))


def test_a_hub_embedder_brings_its_weight_files_and_its_revision_is_kept(monkeypatch):
    source, asked = embedder_folder(TOKENS, pooling={"pooling_mode_cls_token": True}), []

    def download(repo, file, revision=None):
        asked.append(revision)
        if not (source / file.removeprefix("onnx/")).exists():
            raise EntryNotFoundError(file)
        target = Path("snapshots/abc123", file)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes((source / file.removeprefix("onnx/")).read_bytes())
        return str(target.resolve())

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    embedder = connect_embedder("someone/tiny")
    assert (embedder.recipe.revision, embedder.recipe.pooling) == ("abc123", "cls") and embedder(["b a"])[0, 1] == 1
    asked.clear()
    connect_embedder("someone/tiny", embedder.recipe)
    assert set(asked) == {"abc123"}
