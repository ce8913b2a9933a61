"""The command, in this process and its session. test_processes.py starts it afresh."""

import json
import os
import re

import numpy as np
import pytest
from deltalake import DeltaTable

from repeval_spark.spark import session
from repeval_spark.spark.table import SparkTable
from tests.tables import LARGE, blobs


@pytest.fixture(scope="module")
def table(delta):
    vectors, classes = blobs(300, spread=2)
    return delta(id=np.arange(300), embedding=vectors, new=vectors[:, :1].copy(), label=classes)


@pytest.mark.slow
def test_a_scheduled_job_with_a_failed_check_and_its_retry(run, table, tmp_path):
    config = tmp_path / "job.yaml"
    config.write_text(
        f"source: {table}\nlabel: label\nchecks: [{{metric: purity, min: 1.1}}]\noutput: {tmp_path}/out\nrun_id: 1"
    )
    argv = [
        "audit",
        "--config",
        config,
        "--assignments",
        tmp_path / "rows",
        "--html",
        tmp_path / "new" / "r.html",
        "--json",
    ]
    code, out, err = run(*argv)
    rows = json.loads(out)
    assert (code, rows[-1]["scope"], rows[-1]["value"]) == (3, "check", 0)
    assert "below the minimum 1.1" in err
    assert "FAILED" in (tmp_path / "new" / "r.html").read_text()
    code, _, err = run(*argv)
    assert (code, err.count("Wrote nothing")) == (3, 2)
    saved, assigned = (DeltaTable(str(tmp_path / name)).to_pyarrow_table() for name in ("out", "rows"))
    assert (len(saved), sorted(assigned["id"].to_pylist())) == (len(rows), list(range(300)))
    code, out, _ = run("history", tmp_path / "out", "--metrics", "external")
    assert (code, "purity" in out, "rankme" in out) == (None, True, False)
    assert json.loads(run("history", tmp_path / "out", "--json")[1])[0]["run_id"] == "1"


@pytest.mark.slow
def test_compare(run, table):
    code, out, _ = run(
        "compare",
        table,
        "--new-embedding",
        "new",
        "--label",
        "label",
        "--metrics",
        "rows",
        "--checks",
        "{verdict: worse}",
    )
    assert (code, "Verdict: worse" in out) == (None, True)


@pytest.mark.parametrize("command", [["audit"], ["compare", "--new-embedding", "new"]])
def test_a_dry_run_reads_and_writes_nothing(run, table, tmp_path, monkeypatch, command):
    monkeypatch.setattr(SparkTable, "emit", None)
    code, out, _ = run(command[0], table, *command[1:], "--dry-run", "--label", "label", "--output", tmp_path / "out")
    assert (
        code,
        "checks the vectors" in " ".join(out.split()),
        "Delta version 0" in out,
        list(tmp_path.iterdir()),
    ) == (None, True, True, [])
    assert run(command[0], table, *command[1:], "--dry-run", "--label", "lable")[0] == 2


def test_bad_outputs_are_refused_before_the_work(run, table, tmp_path, monkeypatch):
    monkeypatch.setattr(SparkTable, "emit", None)
    for flag, target in (("--output", table), ("--assignments", table), ("--html", tmp_path)):
        code, out, err = run("audit", table, flag, target)
        assert (code, out, len(err.splitlines())) == (2, "", 1)


def test_a_broken_run_exits_1_with_one_line(run, table, monkeypatch):
    monkeypatch.setattr(SparkTable, "emit", None)
    code, _, err = run("audit", table, "--quiet")
    assert (code, err.startswith("repeval: The run broke: TypeError"), len(err.splitlines())) == (1, True, 1)


def test_a_misspelt_flag(run):
    assert run("audit", "t", "--chunk-row", "5") == (
        2,
        "",
        "repeval: There is no option '--chunk-row'. Did you mean '--chunk-rows'?\n",
    )


def test_metrics(run):
    assert "davies_bouldin" in run("metrics")[1]
    assert [(row["name"], row["better"]) for row in json.loads(run("metrics", "davies_bouldin", "--json")[1])] == [
        ("davies_bouldin", "lower")
    ]
    assert run("metrics", "davies")[0] == 2


def test_demo(run, spark, tmp_path):
    code, out, _ = run("demo", tmp_path)
    assert (code, "Scored all 1,797 rows" in out) == (None, True)
    assert DeltaTable(str(tmp_path / "audits")).version() == 0


def test_only_small_local_tables_start_without_the_optimising_compiler(tmp_path):
    (tmp_path / "part.parquet").touch()
    assert "TieredStopAtLevel" in session.suited_to([str(tmp_path)])["spark.driver.defaultJavaOptions"]
    assert session.suited_to([str(tmp_path), "shop.products"]) == {}
    os.truncate(tmp_path / "part.parquet", 2**30)
    assert session.suited_to([str(tmp_path)]) == {}


def test_progress_is_a_bar_on_a_terminal_and_plain_lines_in_a_log(run, delta, monkeypatch):
    argv = (
        "audit",
        delta(id=np.arange(LARGE), embedding=blobs(LARGE, 2)[0]),
        "--metrics",
        "inertia",
        "--no-baseline",
        "--k",
        "2",
    )
    logged = run(*argv)[2]
    assert (
        re.search(r"\[ +\d+ s\] Pass 1 checks the vectors.*; 1 more to come", logged) is not None,
        "\x1b" in logged,
    ) == (True, False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert re.search(r"0:00:\d\d.*━.*2 of up to 2", run(*argv)[2])
