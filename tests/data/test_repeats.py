"""Splits are fair samples, and questions that recur weigh as they occur but add no evidence."""

from collections import Counter

import numpy as np
import pytest

import demur
from demur import Risk
from demur.data.logs import as_log, read_log
from demur.data.repeats import Repeats
from demur.optimize.policy.one_model import fit_policy
from demur.optimize.policy.tables import table_of_log

from scripted import Student, item, items, scripted

pytestmark = pytest.mark.filterwarnings("ignore::demur.optimize.calibration.diagnosis.ConfidenceWarning")


class SureOfOneMistake(Student):
    def knows(self, call):
        return call.n > 0 and super().knows(call)

    def token_probability(self, call):
        return 0.999 if call.n % 10 < 7 else 0.5


@pytest.mark.slow
@pytest.mark.parametrize(("frequent", "coverage"), [(item(0), 0), (item(10), 1300 / 1750)])
def test_the_error_cap_holds_on_the_traffic_with_its_frequent_question(frequent, coverage):
    traffic = items(1500, 11) + [frequent] * 250
    options = {"risk": "1,-8", "model": scripted(SureOfOneMistake()), "auto": "light", "validation_rows": 40}
    compiled = demur.compile(traffic, max_error=0.05, test_rows=70, **options)
    answers = Counter(compiled.program(row.question, row.choices).answer == row.answer for row in traffic[::7])
    assert answers[True] / 250 == pytest.approx(coverage, abs=0.3 * coverage)
    methods = compiled.report["methods"]
    assert methods["compiled"]["wrong"] == 0 and methods["uncapped"]["wrong"] == (0 if coverage else 10)
    assert "1 frequent question makes up 14% of the rows" in " ".join(compiled.report["notes"])


@pytest.mark.slow
@pytest.mark.parametrize("copies", [lambda rng: np.full(300, 6), lambda rng: np.minimum(rng.zipf(1.8, 300), 200)])
def test_a_log_with_repeats_breaks_the_error_cap_in_at_most_5_percent_of_fits(copies):
    rng, certified = np.random.default_rng(0), Counter()
    for error_rate in (0.101, 0.01):
        for _ in range(150 if error_rate > 0.1 else 10):
            rows = np.repeat(np.arange(300), copies(rng))
            log = as_log(rng.random(300)[rows], (rng.random(300) > error_rate)[rows], ids=rows)
            table = table_of_log(log)
            raw, right, repeats = table.scores[0].confidence, table.right[:, 0], table.repeats
            certified[error_rate] += bool(fit_policy(raw, right, 0.1, None, repeats)[1].certified)
    assert certified[0.101] <= 7 and certified[0.01] >= 8


def test_copies_of_a_right_answer_certify_nothing():
    rows = {"confidences": [0.99] * 330, "correct": [True] * 330, "risk": "1,-8", "max_error": 0.05}
    assert demur.calibrate(**rows).caps.certified
    for ids in ([*range(30), *[0] * 300], [n % 30 for n in range(330)]):
        policy = demur.calibrate(**rows, ids=ids)
        assert not policy.caps.certified and policy.report["questions"] == 30


@pytest.mark.slow
@pytest.mark.parametrize(
    ("header", "row", "flags", "questions"),
    [
        ("id", lambda n: n % 10, [], 10),
        ("ID,Question", lambda n: f"{n},{'  WHY' if n % 3 else 'why'} {n % 10}", [], 10),
        ("id,question_id", lambda n: f"{n},{n % 10 or ''}", [], 13),
        ("id,case", lambda n: f"{n},{n % 5}", ["--id-column", "case"], 5),
        ("prompt,row", lambda n: f"Is it spam?,{n}", [], 40),
        ("text,row", lambda n: f"Template {n % 2},{n}", ["--id-column", "row"], 40),
    ],
)
def test_an_id_or_a_question_column_groups_a_logs_repeats(cli, tmp_path, header, row, flags, questions):
    reports = []
    for order in (range(40), reversed(range(40))):
        lines = [f"{header},confidence,correct", *(f"{row(n)},0.{90 + n % 10},{n % 10 > 0}" for n in order)]
        (path := tmp_path / "log.csv").write_text("\n".join(lines))
        reports.append(cli("calibrate", path, "--risk", "1,-2", "--json", *flags).json)
    assert reports[0] == reports[1] and reports[0]["questions"] == questions
    assert len(read_log(path)) == 3


def test_the_effective_size_of_every_stretch():
    assert Repeats.of(list("abaa")).independent_so_far().tolist() == [0, 1, 2, 9 / 5, 16 / 10]


def test_a_frequent_doubtful_question_counts_against_the_refusal_cap():
    raw = np.concatenate([np.linspace(0.3, 0.8, 700), np.full(300, 0.35)])
    policy = demur.calibrate(raw, np.arange(1000) % 2, Risk(1, -8), max_refusals=0.2, ids=np.minimum(range(1000), 700))
    assert 0.05 < np.mean([policy.decide(confidence).action == "refuse" for confidence in raw]) < 0.2
