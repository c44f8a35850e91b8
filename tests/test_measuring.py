import json
from xml.etree import ElementTree

import numpy as np
import pytest

from helpers import TINY, run_offhand, scripted_server
from offhand import Noul, Score
from offhand.labelled import Row
from offhand.scoring import Graded, coverage, summarise
from offhand_bench.quality import load_tasks
from offhand_bench.workloads import WORKLOADS, Random


def graded(question, given, wanted):
    return Graded(Row("", {"q": question}, {}), "q", np.array(given), np.array(wanted))


def test_figures_on_a_case_worked_by_hand():
    answers = [graded(Noul("?"), [p, 1 - p], [y, 1 - y]) for p, y in [(0.95, 1), (0.95, 1), (0.25, 0), (0.75, 0)]]
    summary = summarise(answers)
    assert (summary.accuracy, summary.calibration_error, summary.brier) == pytest.approx((0.75, 0.15, 0.315))
    assert summary.accuracy_interval == pytest.approx((0.3006, 0.9544), abs=1e-4)
    assert summary.f1 == pytest.approx(0.8)
    assert coverage(answers) == [(0.95, 0.5, 1), (0.75, 1, 0.75)]


def test_rank_correlation_with_ties():
    answers = [
        graded(Score("?", ["a", "b"]), [1 - p, p], [1 - y, y]) for p, y in [(0.1, 0), (0.2, 0), (0.3, 1), (0.4, 1)]
    ]
    assert summarise(answers).rank_correlation == pytest.approx(0.8944, abs=1e-4)


def test_eval_reports_and_gates(server, tmp_path):
    (tmp_path / "q.yaml").write_text("<i>pet: {type: choice, instructions: 'Which animal?', criteria: [cat, dog]}")
    (tmp_path / "l.csv").write_text(
        "text,<i>pet\nMy kitten purrs,Cat\nMy puppy barks,DOG\n<script>a cat</script>,dog\n"
    )
    flags = [
        "l.csv",
        "--questions",
        "q.yaml",
        "--column",
        "text",
        "--url",
        server.url,
        "--json",
        "r.json",
        "--html",
        "r.html",
    ]
    assert "0.667" in run_offhand("eval", *flags, "--min-accuracy", "0.9", status=1, cwd=tmp_path).stdout
    report = json.loads((tmp_path / "r.json").read_text())["questions"]["<i>pet"]
    assert report["confusions"] == [{"expected": "dog", "given": "cat", "count": 1}]
    assert report["worst_mistakes"][0]["row"] == "line 4"
    page = (tmp_path / "r.html").read_text()
    assert page.count("<svg") == 2
    assert "<script>" not in page
    assert "<i>" not in page


def test_bench_counts_answers_refusals_and_errors_of_any_server(tmp_path):
    answer = (200, {"model": "m", "answers": {}, "usage": {"input_tokens": 5}}, {})
    (tmp_path / "mine.jsonl").write_text(json.dumps(TINY))
    with scripted_server(*[answer] * 5, (529, {}, {}), (500, {}, {})) as (url, _):
        flags = [
            "--url",
            url,
            "--requests",
            "mine.jsonl",
            "--rate",
            "50",
            "--count",
            "4",
            "--json",
            "b.json",
            "--plot",
            "b.svg",
        ]
        run_offhand("bench", *flags, cwd=tmp_path, status=1)
    figures = json.loads((tmp_path / "b.json").read_text())
    assert [figures["results"][0][name] for name in ("answered", "refused", "errors")] == [2, 1, {"500": 1}]
    assert figures["hardware"]["cores"] >= 1
    assert ElementTree.parse(tmp_path / "b.svg").getroot().tag.endswith("svg")


def test_bench_starts_a_server_of_its_own(built, tmp_path):
    run_offhand("bench", "--workload", "short", "--count", "2", "--json", tmp_path / "b.json")
    (result,) = json.loads((tmp_path / "b.json").read_text())["results"]
    assert result["answered"] == 2
    assert result["peak_memory_mb"] > 100


@pytest.mark.parametrize(
    ("name", "tokens"), [("short", 11), ("page", 200), ("nine", 440), ("2k", 2000), ("30k", 30_000)]
)
def test_workloads_have_their_stated_size_and_new_text(layout, name, tokens):
    stream = WORKLOADS[name](Random(0))
    first, second = (
        layout.example(request.state, request.questions).windows for request in (next(stream), next(stream))
    )
    assert sum(map(len, first)) == pytest.approx(tokens, rel=0.06, abs=20)
    assert not set(first) & set(second)


@pytest.mark.parametrize("name", ["packs", "packs-rules", "presets", "none", "negation", "needle-100"])
def test_quality_tasks_have_labels_that_fit(name):
    rows = [row for task in load_tasks(name, 6).values() for row in task]
    assert len(rows) >= 6
    assert all(row.expected.keys() == row.questions.keys() for row in rows)


def test_haystacks_come_in_pairs_that_differ_only_in_the_deciding_sentences():
    (one, other), *_ = load_tasks("needle-1000", 2).values()
    assert [not found for found in one.expected.values()] == list(other.expected.values())
    sentences = [set(row.state.removesuffix(".").split(". ")) for row in (one, other)]
    assert len(sentences[0] - sentences[1]) == len(sentences[1] - sentences[0]) == sum(one.expected.values())


def test_bench_quality_runs(server):
    assert "present: none wins" in run_offhand("bench-quality", "none", "--rows", "1", "--url", server.url).stdout
