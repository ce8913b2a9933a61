"""The notebooks, the examples in the docs, and the jobs in conf/ all run."""

import re
import runpy
import shlex
import shutil
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest
import yaml

import repeval_spark as rs
from repeval_spark.cli import main
from repeval_spark.metrics import METRICS, needs_of
from repeval_spark.spark.table import SparkTable
from tests.tables import LARGE, blobs, weeks

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(scope="module")
def _shop(spark, delta):
    """The table that the docs speak of."""
    made = weeks(4, 25, [None] * 6, date.today() - timedelta(weeks=6))
    noise = np.random.default_rng(0).normal(size=made["embedding"].shape)
    table = delta(
        sku=made["id"],
        id=made["id"],
        vector=made["embedding"],
        vector_v2=made["embedding"] + noise,
        category=made["planted"],
        country=np.array(["DE", "FR"])[made["id"] % 2],
        updated_at=made["day"],
    )
    for statement in (
        "CREATE SCHEMA IF NOT EXISTS ml",
        "CREATE SCHEMA shop",
        f"CREATE TABLE shop.products USING delta LOCATION '{table}'",
    ):
        spark.sql(statement)
    main(
        [
            "audit",
            "shop.products",
            "--embedding",
            "vector",
            "--metrics",
            "rows",
            "--output",
            "ml.audits",
            "--run-id",
            "2025-W07",
            "--quiet",
        ]
    )
    yield
    spark.sql("DROP SCHEMA ml CASCADE")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "conf", tmp_path / "conf")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")


@pytest.mark.usefixtures("_shop", "registry")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.slow
def test_the_examples_run(spark, page):
    names = {"spark": spark}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.S):
        if "import mlflow" in code:
            mlflow = pytest.importorskip("mlflow")
            exec(code, names)
            assert mlflow.get_run(mlflow.last_active_run().info.run_id).data.metrics == names["report"].to_dict()
        elif language == "python":
            exec(code, names)
        elif language == "sql":
            assert spark.sql(code).collect() is not None
        elif language == "yaml":
            Path("example.yaml").write_text(code)
            assert (
                main(["audit", "shop.products", "--config", "example.yaml", "--embedding", "vector", "--dry-run"])
                is None
            )
        elif language == "sh":
            for command in re.findall(r"^repeval (.*)", code.replace("\\\n", " "), re.M):
                assert main(shlex.split(command, comments=True)) is None
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


@pytest.mark.usefixtures("_shop")
def test_the_gate_for_cluster_deploy_mode_fails_a_failed_or_missing_run(spark, run):
    gate = re.search(r"```sql\n(.*?)```", (ROOT / "docs/cluster.md").read_text(), re.S)[1]
    flags = "--embedding", "vector", "--metrics", "rows", "--checks", "{metric: rows, max: 1}", "--output", "ml.audits"
    assert run("audit", "shop.products", *flags, "--run-id", "failed")[0] == 3
    for run_id in ("failed", "never ran"):
        with pytest.raises(Exception, match="The audit is missing or failed a check"):
            spark.sql(gate.replace("2025-W07", run_id)).collect()


@pytest.mark.usefixtures("_shop")
def test_the_databricks_bundles_task_runs():
    bundle = yaml.safe_load((ROOT / "conf/databricks.yml").read_text())
    task = bundle["resources"]["jobs"]["weekly_audit"]["tasks"][0]["python_wheel_task"]
    given = [
        each.replace("${workspace.file_path}", "conf").replace("{{job.run_id}}", "7") for each in task["parameters"]
    ]
    assert (task["entry_point"], main(given)) == ("repeval", None)


@pytest.mark.parametrize(
    ("name", "says"), [("first_audit", "V-measure"), ("choosing_a_model", "better"), ("weekly_monitoring", "vanished")]
)
def test_a_notebook_runs_as_plain_python(spark, name, says, capsys):
    path = ROOT / "notebooks" / f"{name}.py"
    assert path.read_text().startswith("# Databricks notebook source\n")
    runpy.run_path(str(path))
    assert says in capsys.readouterr().out


@pytest.mark.usefixtures("registry")
@pytest.mark.core
def test_the_example_metric_runs_on_spark_in_a_report_a_comparison_and_a_check(delta, monkeypatch):
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.S)[1], {})
    vectors = blobs(LARGE, 4)[0]
    table = delta(id=np.arange(LARGE), old=vectors, new=vectors * np.float32([1, 1, 1, 0]))
    scanned, real = [], SparkTable.scan
    monkeypatch.setattr(SparkTable, "scan", lambda table, parts: scanned.append(1) or real(table, parts))
    old, new = rs.Dataset(table, "old"), rs.Dataset(table, "new")
    report = rs.evaluate(new, metrics="sparsity", checks={"metric": "zero_share", "max": 0.1})
    assert (report["zero_share"].value, report.checks[0].value, "zero_share" in str(report), len(scanned)) == (
        0.25,
        0,
        True,
        1,
    )
    assert rs.compare(old, new, metrics="zero_share")["zero_share"].value == 0.25


def test_the_architecture_page_lists_every_summary_that_a_metric_uses():
    page = (ROOT / "docs/architecture.md").read_text()
    assert [name for name in needs_of(METRICS.values()) if f"`{name}`" not in page] == []
