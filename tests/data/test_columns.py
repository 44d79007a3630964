"""Which cells are the questions and which the truth, where a table could be read another way."""

import json
from dataclasses import asdict
from pathlib import Path

import datasets
import openpyxl
import pandas as pd
import pytest

from demur import InputError, Layout, Risk
from demur.data.dataset import load_dataset, read_labels
from demur.data.logs import read_log
from demur.data.requests import read_requests
from demur.question import Task

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
PASSAGE = "The parcel left the depot on Monday, " * 3 + "and came back."
BOOLQ = [
    {"question": "did it leave", "answer": True, "passage": PASSAGE},
    {"question": "is it lost", "answer": False, "passage": PASSAGE},
]


def saved(text, name="data.csv"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")
    return name


def asked(source, *remembered, column=None):
    task = Task(free_text=True, question_columns=remembered)
    return [request.question for request in read_requests(source, Layout(column), task, Risk(1, -8))]


def answers(source, **options):
    return [question.answer for question in load_dataset(source, **options).questions]


@pytest.mark.parametrize(
    "text",
    [
        ",Subject,Type\n0,Paid twice,complaint\n1,Where is it,question\n2,Refund,complaint\n",
        ",Subject,Type\n0,Paid twice,question\n1,Where is it,text\n2,Refund,Subject\n",
        "Monday's export\n\nSubject,Type\nPaid twice,complaint\nWhere is it,question\nRefund,complaint\n",
        "Subject,Type\n\nPaid twice,complaint\n\nWhere is it,question\n\nRefund,complaint\n",
    ],
)
def test_a_row_of_data_is_never_the_header(text):
    with pytest.raises(InputError, match=r"among: Subject, Type\. Name it with --question-column"):
        asked(saved(text), "question")
    assert (
        asked("data.csv", "subject") == asked("data.csv", column="Subject") == ["Paid twice", "Where is it", "Refund"]
    )


@pytest.mark.parametrize(
    "text",
    ["My export\n\ntext\nhello\n", "Sent on Monday, by us\ntext,label\nhello,a\n", "Ticket\n\nid,text\n1,hello\n"],
)
def test_titles_are_still_passed_over(text):
    assert asked(saved(text)) == ["hello"]


@pytest.mark.parametrize("one", ["48211", "#48211", "T-1", "INC0048211", "0b9d6c1e-5f3a-4c21-9d7e-2a6b8c4d1e0f"])
def test_ids_are_not_questions(one):
    saved(f"Ticket,Description\n{one},Paid twice\n")
    for remembered in ((), ("ticket",)):
        with pytest.raises(InputError, match=r"'Ticket' holds ids.*--question-column 'Description'"):
            asked("data.csv", *remembered)
    assert (
        asked("data.csv", "Description")
        == asked(saved(f"question,text\n{one},Paid twice\n", "b.csv"))
        == ["Paid twice"]
    )
    assert asked("data.csv", column="Ticket") == asked(saved(f"question\n{one}\n", "b.csv")) == [one]


@pytest.mark.parametrize("ids", [("n/a", "48211"), ("ABC 48211", "ABC 48212"), ("Case #48211", "-")])
def test_ids_may_have_gaps_and_spaces(ids):
    rows = "".join(f"{one},Paid twice\n" for one in ids)
    with pytest.raises(InputError, match=r"'Ticket' holds ids.*48211.*--question-column 'Description'"):
        asked(saved(f"Ticket,Description\n{rows}"))
    assert len(asked(saved(f"Ticket,Description\n{rows}My parcel is late,Again\n"))) == 3


def test_a_task_remembers_its_column_and_is_still_the_same_task():
    task = load_dataset(saved("Note,text,label\nx,a,1\ny,b,2\n"), layout=Layout("note")).task
    assert task.question_columns == ("Note",)
    assert task == Task(labels=task.labels) and repr(task) == repr(Task(labels=task.labels))
    assert asked("data.csv", "Note") == ["x", "y"]
    assert asked(saved("text\nc\n"), "Note") == ["c"]
    assert [task.question_in(given) for given in ({"note": "x"}, {"question": "q", "Note": "x"})] == ["x", "q"]
    with pytest.raises(InputError, match="as 'question', or as 'Note'"):
        task.question_in({"body": "x"})


def test_several_columns_are_joined_in_one_way_everywhere():
    loaded = load_dataset(BOOLQ, layout=Layout(["passage", "question"]))
    whole = f"Passage: {PASSAGE}\n\nQuestion: did it leave"
    assert loaded.questions[0].question == loaded.task.question_in(BOOLQ[0]) == whole
    assert loaded.task.question_in({"question": whole}) == whole
    assert asked(pd.DataFrame(BOOLQ).rename(columns=str.upper), *loaded.task.question_columns)[0] == whole
    assert loaded.read_from == "questions from 'passage' and 'question', answers from 'answer'"
    with pytest.raises(InputError, match="no column called 'passage'"):
        asked([{"question": "did it leave"}], *loaded.task.question_columns)
    assert asdict(Layout(["text"])) == asdict(Layout("text"))


def test_logged_rows_are_repeats_only_if_all_parts_agree():
    path = Path(saved("a,b,confidence,correct\nx,1,0.9,1\nx,2,0.8,0\nx,1,0.7,1\n"))
    assert read_log(path, question_column=["a", "b"]).repeats.question.tolist() == [0, 1, 0]


def test_unread_text_and_an_unused_risk_are_named():
    with pytest.warns(UserWarning, match="--question-column 'passage' --question-column 'question'"):
        load_dataset(BOOLQ)
    assert answers(BOOLQ, layout=Layout("question")) == ["true", "false"]
    assert answers(pd.DataFrame(BOOLQ).rename(columns={"passage": "explanation"})) == ["true", "false"]
    with pytest.warns(UserWarning, match="holds no payoffs"):
        load_dataset(saved("text,label,Risk\na,x,high\nb,y,\n"))
    assert str(load_dataset(saved('text,label,Risk\na,x,"1,-2"\nb,y,\n')).questions[0].risk) == "1,-2"


def test_a_whole_number_is_one_label_however_it_is_written():
    assert answers(saved("text,label\na,1.0\nb,1.0\nc,1\nd,1.10\ne,1.1\nf,01\n")) == [
        "1",
        "1",
        "1",
        "1.10",
        "1.1",
        "01",
    ]
    assert answers(saved("text,label\na,1.0\nb,2.0\n"), labels=["1", "2"]) == ["1", "2"]


def test_numbered_labels_take_their_names():
    rows = [{"text": "a", "label": 0, "label_text": "refund"}, {"text": "b", "label": 1, "label_text": "shipping"}]
    assert answers(rows) == ["refund", "shipping"]
    assert answers(rows, labels=["0", "1"]) == answers(rows, layout=Layout(answer_column="label")) == ["0", "1"]


def test_class_names_survive_parquet_and_rows_without_one_are_left_out():
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["refund", "shipping"]))
    table = datasets.Dataset.from_dict({"text": list("abcd"), "label": [1, None, -1, 0]}, features)
    table.to_parquet("data.parquet")
    for source in (table, "data.parquet"):
        with pytest.warns(UserWarning, match=r"no answer \(2\), from .*row 2"):
            assert answers(source) == ["shipping", "refund"]


@pytest.mark.parametrize("test", ["text,label\ne,-1\nf,-1.0\n", "text,label\ne,\nf,\n", "text\ne\nf\n"])
def test_a_split_without_labels_is_not_scored(test):
    saved("text,label\na,0\nb,1\n", "parts/train.csv"), saved(test, "parts/test.csv")
    with pytest.warns(UserWarning, match="Passed over test"):
        loaded = load_dataset("parts")
    assert (list(loaded.task.labels), loaded.held_out) == (["0", "1"], None)
    saved("text,label\nc,1\n", "parts/dev.csv")
    with pytest.warns(UserWarning, match="Passed over test"):
        assert [question.question for question in load_dataset("parts").held_out] == ["c"]
    assert asked("parts") == ["e", "f"]
    why = " holds no questions that have an answer" if "e,\n" in test else ", line 2"
    with pytest.raises(InputError, match=rf"test\.csv{why}"):
        load_dataset("parts/train.csv", "parts/test.csv")


def test_minus_one_is_a_label_among_others():
    saved("text,label\na,-1\nb,1\n", "parts/train.csv"), saved("text,label\nc,-1\nd,1\n", "parts/test.csv")
    assert [question.answer for question in load_dataset("parts").held_out] == ["-1", "1"]


def test_excels_spelling_of_a_carriage_return():
    book = openpyxl.Workbook()
    for row in [["text", "label"], ["a_x000D_\nb", "refund_x000D_"], ["c", "refund"], ["d", "shipping"]]:
        book.active.append(row)
    book.save("data.xlsx")
    loaded = load_dataset("data.xlsx")
    assert (list(loaded.task.labels), loaded.questions[0].question) == (["refund", "shipping"], "a\nb")


@pytest.mark.parametrize("text", ['text\n"a\nb\nc 27"\nd\n', 'text\tlabel\n"a\tx\nb\ty\nc 27"\tx\nd\ty\n'])
def test_stray_quotes_that_join_rows_are_named(text):
    with pytest.warns(UserWarning, match="line 2: Quotes join 3 lines"):
        asked(saved(text, "data.tsv"))


DECIDED = "text,action,answer,best_guess,confidence{}\na,answer,x,x,0.9{}\nb,answer,y,y,0.9{}\n"


@pytest.mark.parametrize("column", [None, "answer", "Best guess"])
@pytest.mark.parametrize("more", [("", "", ""), (",input_answer,input_best_guess", ",x,x", ",y,y")])
def test_demurs_own_answers_are_never_the_truth(column, more):
    with pytest.raises(InputError, match=r"demur's own decisions.*column called truth"):
        load_dataset(saved(DECIDED.format(*more)), layout=Layout(answer_column=column))


@pytest.mark.parametrize("column", ["truth", "input_answer", "label", "Answer"])
def test_the_users_answers_beside_demurs_are_the_truth(column):
    assert answers(saved(DECIDED.format(f",{column}", ",y", ",x"))) == ["y", "x"]


def test_truth_is_an_answer_column_that_may_be_partly_filled():
    rows = [{"text": text, "Truth": truth} for text, truth in zip("abc", ("x", "", "y"), strict=True)]
    with pytest.warns(UserWarning, match="no answer"):
        assert answers(saved(json.dumps(rows), "data.json")) == ["x", "y"]


def test_text_that_ask_kept_from_a_spreadsheet_reads_back_as_it_was():
    loaded = load_dataset(saved("text,best_guess,truth\n'=1+1,x,'@home\n'tis,x,x\n"))
    assert [(question.question, question.answer) for question in loaded.questions] == [("=1+1", "@home"), ("'tis", "x")]


@pytest.mark.parametrize("failed", ["#N/A", "#DIV/0!", "nan"])
def test_a_failed_formula_is_no_label_in_silence(failed):
    with pytest.warns(UserWarning, match="line 3: .* marks a missing value"):
        load_dataset(saved(f"text,label\na,x\nb,{failed}\n"))


def test_a_list_of_labels_pasted_from_a_chat_or_lacking_its_column():
    assert read_labels(saved("```csv\nlabel\nx\ny\n```\n"), Layout()) == {"x": "", "y": ""}
    with pytest.raises(InputError, match=r"no column called 'label' among: desk, description\.$"):
        read_labels(saved("desk,description\nx,y\n"), Layout())
