import csv
import json
from collections import Counter
from pathlib import Path

import datasets
import dspy
import openpyxl
import pandas as pd
import pytest

from demur import InputError, Layout, Question
from demur.data import labelled_rows
from demur.data.dataset import load_dataset
from demur.data.sources import read_source
from demur.question import normalised_match

CLEAN = 'id,question,A,B,C,answer\n007,"One, or two?",None,N/A,,B\n8,"Café\nbill?",007,1/2,3.0,A\n'
EXPECTED = [
    Question("One, or two?", ("None", "N/A"), "N/A", "007"),
    Question("Café\nbill?", ("007", "1/2", "3.0"), "007", "8"),
]
ROWS = [{"id": q.id, "question": q.question, "choices": list(q.choices), "answer": q.answer} for q in EXPECTED]


def read(text, name="data.csv", encoding="utf-8", **options):
    Path(name).write_bytes(text.encode(encoding))
    return load_dataset(name, **options)


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" ", "\xa0"),
        CLEAN.replace(",", ";").replace("One;", "One,"),
        CLEAN.replace(",", "\t").replace("One\t", "One,"),
        "Question\nExported on Monday, by the team\n\n" + CLEAN,
        "sep=,\n" + CLEAN.replace("B\n8", "B\n\n,,,,,\n8") + "\n\n",
        CLEAN.replace(",", " , ").replace("One , ", "One,"),
        CLEAN.replace(",B\n", ",b\n").replace("id,question,A,B,C,answer", "ID,Text,option_a,Option B,OPTION-C,Label"),
        CLEAN.replace("B\n8", "B\nid,question,A,B,C,answer\n8"),
    ],
)
def test_files_as_people_save_them(text):
    assert read(text).questions == EXPECTED


def test_every_format_gives_the_same_questions():
    pd.DataFrame(ROWS).to_parquet("data.parquet")
    pd.DataFrame(ROWS).to_csv("lists.csv", index=False)
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Data")
    for row in [["Our tickets"], [], *csv.reader(CLEAN.splitlines(keepends=True))]:
        sheet.append(row)
    sheet["A4"], sheet["A5"] = 7, 8
    sheet["A4"].number_format = "000"
    book.save("data.xlsx")
    Path("data.json").write_text(json.dumps({"data": ROWS}, indent=1))
    Path("data.jsonl").write_text("\ufeff" + as_lines(ROWS) + "\n", encoding="utf-8")
    Path("array.jsonl").write_text(json.dumps(ROWS, indent=1))
    in_memory = [pd.DataFrame(ROWS), [dspy.Example(**row) for row in ROWS], datasets.Dataset.from_list(ROWS), EXPECTED]
    for source in ["data.parquet", "lists.csv", "data.xlsx", "data.json", "data.jsonl", "array.jsonl", *in_memory]:
        assert load_dataset(source).questions == EXPECTED, source


def test_another_encoding_needs_its_flag():
    with pytest.raises(InputError, match="--encoding"):
        read(CLEAN, encoding="cp1252")
    assert read(CLEAN, encoding="cp1252", layout=Layout(encoding="cp1252")).questions == EXPECTED


def test_flags_name_other_columns():
    layout = Layout("Frage", "Lösung", ["links", "rechts"], "Nr")
    assert read("Nr,Frage,links,rechts,Lösung\n5,Wo?,hier,da,da\n", layout=layout).questions == [
        Question("Wo?", ("hier", "da"), "da", "5")
    ]


@pytest.mark.parametrize(
    ("rows", "message", "flag", "answer"),
    [
        ("q,x,y,z,1\nr,x,y,z,2", "--answer-format 0-based or --answer-format 1-based", "1-based", "x"),
        ("q,2,3,1,1\nr,1,2,3,3", "--answer-format text or --answer-format 1-based", "text", "1"),
        ("q,B,A,O,A\nr,x,y,z,C", "line 2: .* one option's letter and another's text", "letter", "B"),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(rows, message, flag, answer):
    text = f"question,A,B,C,answer\n{rows}\n"
    with pytest.raises(InputError, match=message):
        read(text)
    assert read(text, layout=Layout(answer_format=flag)).questions[0].answer == answer


@pytest.mark.parametrize(("first", "second"), [(0, 2), (1, 3)])
def test_numbers_that_fit_only_one_way_need_no_flag(first, second):
    questions = read(f"question,A,B,C,answer\nq,x,y,z,{first}\nr,x,y,z,{second}\n").questions
    assert [question.answer for question in questions] == ["x", "z"]


def test_a_json_integer_is_a_0_based_index():
    assert read(as_lines([{"question": "q", "choices": [1, 2], "answer": 1}]), "d.jsonl").questions[0].answer == "2"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("d.csv", CLEAN + "9,q,x,y,,E\n", "d.csv, line 5: The answer 'E' is none of the 2 choices"),
        ("d.csv", CLEAN + "9,q,x,y,,\n", "line 5: The answer is empty"),
        ("d.csv", CLEAN + "9,q,x,,z,A\n", "line 5: Choice B is empty"),
        ("d.csv", CLEAN + "9,q,,,,A\n", "line 5: This row has no choices"),
        ("d.csv", CLEAN + "9,a, b,x,y,z,A\n", "line 5: 7 cells under 6 columns"),
        ("d.csv", 'text,label\n"open,a\n"next",b\n', "line 2: .*must end with it"),
        ("d.csv", "what,why\na,b\n", "no question column among: what, why. Name it with --question-column"),
        ("d.csv", "text,why\na,b\n", "--answer-column"),
        ("d.csv", "text,label,label\na,b,c\n", "two columns called 'label'"),
        ("d.csv", "text,label\n", "holds no questions"),
        ("d.csv", "text,label\n" + "".join(f"q{n},a{n}\n" for n in range(201)), "--free-text"),
        ("d.csv", "text,label\n" + "x" * 1_000_001 + ",a\n", "line 2: .* the limit is 1,000,000"),
        ("d.jsonl", as_lines(ROWS) + "{broken\n", "d.jsonl, line 3: not valid JSON"),
        ("d.jsonl", "1\n", "line 1: expected an object"),
        ("d.jsonl", as_lines([{"question": "q", "choices": list(range(101)), "answer": 0}]), "2 to 100 choices"),
        ("d.jsonl", as_lines([{"question": "\ud83d", "answer": "a"}]), "half of a character"),
        ("d.xlsx", "text", "not a readable Excel"),
        ("d.parquet", "text", "not a readable Parquet"),
        ("d.docx", "text", "Save it as one of"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_is_named_with_its_line(name, text, message):
    with pytest.raises(InputError, match=message):
        read(text, name)


def test_limits_on_size_and_rows(data, monkeypatch):
    with pytest.raises(InputError, match="over the limit"):
        next(read_source(data, Layout(), max_bytes=100)[0])
    monkeypatch.setattr(labelled_rows, "MAX_ROWS", 99)
    with pytest.raises(InputError, match="limit of 99 rows"):
        load_dataset(data)


def test_without_choices_the_answers_are_labels():
    text = "text,label\na,Billing\nb,billing. \nc,Billing\nd,None\ne,refuse\n"
    assert [q.answer for q in read(text).questions] == ["Billing", "Billing", "Billing", "None", "refuse"]
    Path("labels.csv").write_text("Label,Description\nrefuse,Rubbish\nbilling,Money\nNone,\nspare,Unused\n")
    labels = read(text, labels="labels.csv").task.labels
    assert list(labels.items()) == [("refuse", "Rubbish"), ("billing", "Money"), ("None", ""), ("spare", "Unused")]
    with pytest.raises(InputError, match="line 5: The label 'None' is not in the list"):
        read(text, labels=["billing", "refuse"])


def test_free_text_accepts_several_answers():
    [question] = read("question,answer\nWho?,The Beatles|Fab Four\n", free_text=True).questions
    assert [question.is_right(guess) for guess in ("beatles.", "the FAB  four", "Beat")] == [True, True, False]
    assert not any(normalised_match(guess, ["1.5"]) for guess in ("15", "-1.5", "1/5"))


def test_cells_that_only_look_like_lists_or_numbers_stay_as_written():
    assert [q.answer for q in read("question,answer\nq,P(A|B)\nr,|x|\n", free_text=True).questions] == ["P(A|B)", "|x|"]
    assert read('question,choices,answer\nq,"[1.10, 1.0]",A\n').questions[0].choices == ("1.10", "1.0")


def test_a_title_that_names_a_column_is_not_the_header_of_unlabelled_rows():
    Path("new.csv").write_text("Ticket,\nid,text\n1,hello\n")
    assert [record.cells for record in read_source("new.csv", Layout())[0]] == [{"id": "1", "text": "hello"}]


def test_the_starter_set_is_short_distinct_and_balanced():
    starter = load_dataset()
    assert len(set(map(starter.task.digest, starter.questions))) == 500
    assert set(Counter(q.choices.index(q.answer) for q in starter.questions).values()) == {125}
    assert all(len(" ".join([q.question, *q.choices]).split()) < 30 for q in starter.questions)


def test_a_folder_of_headerless_mmlu_files():
    for part in ("dev", "val"):
        Path("mmlu", part).mkdir(parents=True)
        Path("mmlu", part, f"logic_{part}.csv").write_text(f'"Which\n{part}?",B,A,None,text,A\n')
    loaded = load_dataset("mmlu")
    assert [(q.question, q.answer) for q in loaded.questions + loaded.held_out] == [
        ("Which\ndev?", "B"),
        ("Which\nval?", "B"),
    ]


def test_medqa_files_are_read_by_their_letter():
    row = {"question": "Which area?", "options": {"B": "A", "A": "B"}, "answer": "A", "answer_idx": "B"}
    assert read(as_lines([row]), "medqa.jsonl").questions == [Question("Which area?", ("B", "A"), "A", "1")]


OPTIONS = ["w", "x", "y", "z"]
HUB = {
    "medqa": (
        ("GBaker/MedQA-USMLE-4-options-hf", None, "train", "test"),
        lambda text: {"sent1": text, "sent2": "", **{f"ending{n}": o for n, o in enumerate(OPTIONS)}, "label": 2},
    ),
    "mmlu": (
        ("cais/mmlu", "all", "dev", "validation"),
        lambda text: {"question": text, "subject": "s", "choices": OPTIONS, "answer": 2},
    ),
    "arc-easy": (
        ("allenai/ai2_arc", "ARC-Easy", "train", "test"),
        lambda text: {"question": text, "choices": {"text": OPTIONS, "label": list("1234")}, "answerKey": "3"},
    ),
    "mmlu-pro": (
        ("TIGER-Lab/MMLU-Pro", None, "validation", "test"),
        lambda text: {"question": text, "options": OPTIONS, "answer": "C", "answer_index": 2, "category": "s"},
    ),
}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Serves small Parquet files through the real `datasets` loader, and records what was asked for."""
    real, asked = datasets.load_dataset, []

    def publish(splits):
        for name, rows in splits.items():
            (rows if hasattr(rows, "features") else datasets.Dataset.from_list(rows)).to_parquet(f"{name}.parquet")

        def load(repo, config):
            asked.append((repo, config))
            files = {name: f"{name}.parquet" for name in splits}
            return real("parquet", data_files=files, cache_dir=tmp_path / "hub")

        monkeypatch.setattr(datasets, "load_dataset", load)
        return asked

    return publish


@pytest.mark.parametrize("name", HUB)
def test_named_datasets_fit_outside_their_evaluation_split(name, hub):
    (repo, config, fitting, evaluation), row = HUB[name]
    asked = hub({part: [row(part)] for part in ("train", "dev", "validation", "test")})
    loaded = load_dataset(name)
    assert asked == [(repo, config)]
    assert [(q.question, q.choices, q.answer) for q in loaded.held_out] == [(evaluation, tuple(OPTIONS), "y")]
    assert loaded.questions[0].question == fitting and evaluation not in [q.question for q in loaded.questions]


def test_gpqa_options_are_shuffled_by_seed(hub):
    wrong = {f"Incorrect Answer {n}": f"no {n}" for n in (1, 2, 3)}
    hub({"train": [{"Question": f"q{n}", "Correct Answer": "yes\n", **wrong} for n in range(30)]})
    first, again, other = (load_dataset("gpqa", seed=seed).questions for seed in (0, 0, 1))
    assert first == again != other
    assert {q.answer for q in first} == {"yes"} and {q.choices.index("yes") for q in first} == {0, 1, 2, 3}


def test_gpqas_gate_says_how_to_get_access(monkeypatch):
    def gated(*_):
        raise datasets.exceptions.DatasetNotFoundError("Dataset is a gated dataset on the Hub.")

    monkeypatch.setattr(datasets, "load_dataset", gated)
    with pytest.raises(InputError, match=r"Accept its terms at .*Idavidrein/gpqa.*HF_TOKEN"):
        load_dataset("gpqa")


def test_a_hub_id_with_numbered_classes_and_hidden_test_labels(hub):
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["sad", "glad"]))
    labels = {"train": [0, 1], "validation": [1, 1], "test": [-1, -1]}
    hub({k: datasets.Dataset.from_dict({"text": ["a", "b"], "label": v}, features) for k, v in labels.items()})
    with pytest.warns(UserWarning, match="Passed over test"):
        loaded = load_dataset("someone/moods")
    assert [q.answer for q in loaded.questions + loaded.held_out] == ["sad", "glad", "glad", "glad"]
