import csv
import json
import subprocess
import sys

import pytest

from helpers import OFFLINE, TINY, need_network_namespace, run_offhand, wait_until


@pytest.fixture
def folder(built, tmp_path):
    (tmp_path / "q.yaml").write_text(
        "wet: {type: noul, instructions: 'Wet?'}\nsign: {type: choice, criteria: ['=1+1']}"
    )
    return tmp_path


@pytest.fixture
def batch(folder, server):
    def run(source, output, *flags, remote=True, **options):
        flags = [*flags, *(["--url", server.url] if remote else [])]
        return run_offhand("batch", source, "--questions", "q.yaml", "-o", output, *flags, cwd=folder, **options)

    return run


def json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_table_keeps_its_columns_reports_bad_rows_in_place_and_runs_no_formula(folder, batch, engine):
    (folder / "in.csv").write_text("Report\nid; Text ;wet\n007;Rain.;-1.5\n2;;x\n3;=cmd|x;@SUM(1)\n")
    assert (
        "line 4: the column text is empty"
        in batch("in.csv", "out.csv", "--column", "text", remote=False, status=1).stderr
    )
    header, *rows = csv.reader((folder / "out.csv").read_text().splitlines())
    assert header == ["id", " Text ", "wet", "offhand_wet", "sign", "sign_probability", "error"]
    assert rows[0] == [
        "007",
        "Rain.",
        "-1.5",
        str(engine.predict("Rain.", TINY["questions"]).answers["q"].noul),
        "'=1+1",
        "1.0",
        "",
    ]
    assert rows[1] == ["2", "", "x", "", "", "", "the column text is empty"]
    assert rows[2][:3] == ["3", "'=cmd|x", "'@SUM(1)"]
    assert sorted(path.name for path in folder.iterdir()) == ["in.csv", "out.csv", "q.yaml"]


def test_without_a_column_the_row_is_the_state(folder, batch, http):
    row = {"sky": "grey", "mm": [3, 10**20]}
    (folder / "in.jsonl").write_text(f"{json.dumps(row)}\n\nnot json\n")
    batch("in.jsonl", "out.jsonl", status=1)
    good, bad = json_lines(folder / "out.jsonl")
    assert good.pop("answers")["wet"] == http.post("/predict", json=TINY | {"state": row}).json()["answers"]["q"]
    assert (good, bad["unplaced_text"]) == (row, "not json")


def test_parquet_keeps_its_types(folder, batch):
    parquet = pytest.importorskip("pyarrow.parquet")
    import pyarrow

    table = pyarrow.table({"day": pyarrow.array([1, None], pyarrow.date32()), "text": ["Rain.", "Sun."]})
    parquet.write_table(table, folder / "in.parquet")
    batch("in.parquet", "out.parquet")
    written = parquet.read_table(folder / "out.parquet")
    assert written.select(["day", "text"]) == table
    assert written["sign"].to_pylist() == ["=1+1"] * 2


def test_nothing_is_overwritten(folder, batch):
    (folder / "in.csv").write_text("text\nRain.\n")
    (folder / "link.csv").symlink_to("in.csv")
    (folder / "old.csv").write_text("precious")
    assert "is an input" in batch("in.csv", "link.csv", "--overwrite", status=2).stderr
    assert "--overwrite" in batch("in.csv", "old.csv", status=2).stderr
    assert (folder / "in.csv").read_text() + (folder / "old.csv").read_text() == "text\nRain.\nprecious"


def test_a_killed_job_resumes_with_no_row_lost_or_repeated(folder, batch):
    (folder / "in.csv").write_text("n\n" + "\n".join(map(str, range(100))))
    journal = folder / "out.jsonl.progress"
    job = subprocess.Popen(
        [sys.executable, "-m", "offhand", "batch", "in.csv", "--questions", "q.yaml", "-o", "out.jsonl"], cwd=folder
    )
    wait_until(lambda: journal.exists() and journal.read_bytes().count(b"\n") > 2)
    job.kill()
    job.wait()
    heading, _, *rest = journal.read_bytes().splitlines(keepends=True)
    journal.write_bytes(b"".join([heading, b'{"error":"from before the kill"}\n', *rest, b'{"answers":{"we']))
    assert "another input, model or questions" in batch("in.csv", "out.jsonl", "--column", "n", status=2).stderr
    batch("in.csv", "out.jsonl", remote=False, status=1)
    rows = json_lines(folder / "out.jsonl")
    assert [row["n"] for row in rows] == list(map(str, range(100)))
    assert [row.get("error") for row in rows] == ["from before the kill", *[None] * 99]


@pytest.mark.slow
def test_ray_gives_the_same_file(folder, batch):
    pytest.importorskip("ray")
    need_network_namespace()
    (folder / "in.csv").write_text("id,n\n0,\n" + "\n".join(f"{n},{n} mm" for n in range(1, 70)))
    batch("in.csv", "plain.csv", "--column", "n", remote=False, status=1)
    batch("in.csv", "ray.csv", "--column", "n", "--ray", remote=False, status=1, wrapper=OFFLINE)
    assert (folder / "ray.csv").read_text() == (folder / "plain.csv").read_text()
