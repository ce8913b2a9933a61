"""Starting afresh, racing and dying: everything that takes threads or other processes."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import psutil
import pyspark
import pytest
from deltalake import DeltaTable

import repeval_spark as rs
from tests import scenarios, sessions
from tests.tables import assert_same_figures, blobs, figures, write_delta

ROOT = Path(__file__).parent.parent
REPEVAL = str(Path(sys.executable).parent / "repeval")
# As under cron: nothing says where Python or Spark is.
BARE = {name: value for name, value in os.environ.items() if "SPARK" not in name and name != "VIRTUAL_ENV"}
BARE["PATH"] = os.pathsep.join(each for each in BARE["PATH"].split(os.pathsep) if Path(each) != Path(REPEVAL).parent)
BARE["SPARK_SUBMIT_OPTS"] = sessions.QUICK_JVM

pytestmark = pytest.mark.usefixtures("classic_only")


@pytest.fixture(scope="module")
def folder(spark, tmp_path_factory):
    scenarios.write_inputs(made := tmp_path_factory.mktemp("processes"))
    return made


@contextlib.contextmanager
def started(command, cwd=ROOT, **environment):
    """A process in a group of its own, which is killed whole at the end."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        list(map(str, command)), cwd=cwd, env=BARE | environment, start_new_session=True, **pipes
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def finished(command, cwd=ROOT, **environment):
    with started(command, cwd, **environment) as process:
        out, err = process.communicate(timeout=400)
    return process.returncode, out, err


def listening(process):
    family = psutil.Process(process.pid).children(recursive=True)
    return {
        each.laddr.ip.removeprefix("::ffff:")
        for child in family
        for each in child.net_connections()
        if each.status == "LISTEN"
    }


@pytest.mark.slow
def test_two_fresh_commands_save_to_one_table_on_loopback_and_print_only_json(folder, tmp_path):
    command = [REPEVAL, "audit", folder / "weeks", "--metrics", "rows", "--json", "--output", "./audits"]
    with started(command, tmp_path) as first, started(command, tmp_path) as second:
        next(line for line in first.stderr if "Reading" in line)
        assert listening(first) == {"127.0.0.1"}
        assert [json.loads(each.communicate(timeout=400)[0])[0]["value"] for each in (first, second)] == [600, 600]
    assert len(set(DeltaTable(str(tmp_path / "audits")).to_pyarrow_table()["run_id"].to_pylist())) == 2


@pytest.mark.slow
def test_a_name_that_would_be_forgotten_is_refused(folder, tmp_path):
    code, out, err = finished([REPEVAL, "audit", folder / "weeks", "--output", "audits", "--quiet"], tmp_path)
    assert (code, out, err.count("\n"), "--output ./audits" in err) == (2, "", 1, True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_signal_stops_the_run_in_one_line_and_removes_the_copy(folder, tmp_path, number):
    large = folder / "large"
    command = [
        REPEVAL,
        "audit",
        large,
        "--join",
        large,
        "--label",
        "label",
        "--scratch",
        tmp_path / "copies",
        "--quiet",
    ]
    with started(command, tmp_path) as process:
        while not list(tmp_path.glob("copies/*/*")):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.02)
        os.killpg(process.pid, number) if number == signal.SIGINT else process.terminate()
        out, err = process.communicate(timeout=60)
    assert (process.returncode, out, err) == (128 + number, "", f"repeval: Stopped by {number.name}.\n")
    assert list(tmp_path.glob("copies/*")) == []


@pytest.mark.slow
def test_sigterm_while_the_probes_are_fitted_ends_the_command_in_one_line(tmp_path):
    vectors, classes = blobs(20_000, 256, 900, spread=6)  # these fits take minutes
    command = [
        REPEVAL,
        "issues",
        write_delta(tmp_path / "t", id=range(20_000), embedding=vectors, y=classes),
        "--label",
        "y",
    ]
    with started(command, tmp_path) as process:
        next(line for line in process.stderr if "Fitting the probes" in line)
        time.sleep(3)
        process.terminate()
        process.wait(timeout=20)
        assert process.stderr.readline() == "repeval: Stopped by SIGTERM.\n"
    assert process.returncode == 143


def test_no_java():
    code, _, err = finished([REPEVAL, "audit", "t", "--quiet"], JAVA_HOME="/nowhere")
    assert (code, err.count("\n"), "Install Java 17" in err) == (2, 1, True)


def test_jars_that_cannot_be_fetched(tmp_path):
    resolver = f'<filesystem name="empty"><artifact pattern="{tmp_path}/none/[artifact].[ext]"/></filesystem>'
    (tmp_path / "ivy.xml").write_text(
        f'<ivysettings><settings defaultResolver="empty"/><resolvers>{resolver}</resolvers></ivysettings>'
    )
    (tmp_path / "spark-defaults.conf").write_text(
        f"spark.jars.ivy {tmp_path}/ivy\nspark.jars.ivySettings {tmp_path}/ivy.xml\n"
    )
    code, out, err = finished([REPEVAL, "audit", "t", "--quiet", "--json"], SPARK_CONF_DIR=str(tmp_path))
    assert (code, out, err.count("\n"), "could not fetch Delta's jars" in err) == (2, "", 1, True)


@pytest.mark.parametrize("by_name", [False, True])
def test_writers_that_race_to_create_the_table(spark, folder, tmp_path, by_name, monkeypatch):
    monkeypatch.setattr("repeval_spark.report.store._one_local_writer", contextlib.nullcontext)  # as on an object store
    run = rs.evaluate(str(folder / "weeks"), metrics="rows").run
    reports = [rs.Report(replace(run, fresh_id=each)) for each in ("a", "b", "same", "same")]
    target = "raced" if by_name else tmp_path / "out"
    with ThreadPoolExecutor(4) as pool:
        wrote = list(pool.map(lambda report: report.save(target), reports))
    saved = spark.table(target) if by_name else spark.read.format("delta").load(str(target))
    assert (sorted(row.run_id for row in saved.collect()), sorted(wrote)) == (
        ["a", "b", "same"],
        [False, True, True, True],
    )


@pytest.mark.slow
def test_a_driver_killed_while_saving_leaves_all_rows_or_none(folder):
    out = folder / "out"
    with started([sys.executable, "-m", "tests.scenarios", "save", folder]) as process:
        while not list(out.glob("*.parquet")):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.005)
    report = scenarios.saving_run(folder)
    committed = bool(list(out.glob("_delta_log/*.json")))
    assert report.save(out) != committed
    assert len(DeltaTable(str(out)).to_pyarrow_table()) == len(report.results)


@pytest.mark.skipif(not find_spec("grpc"), reason="needs the connect extra")
@pytest.mark.slow
def test_every_feature_gives_the_same_figures_over_connect_with_caching_refused(spark, folder):
    with started([sys.executable, "-m", "tests.scenarios", "over_connect", folder]) as process:
        classic = scenarios.every_feature(spark, folder)
        _, err = process.communicate(timeout=400)
    assert process.returncode == 0, err
    assert_same_figures(json.loads((folder / "connect.json").read_text()), classic)


@pytest.mark.skipif(not find_spec("grpc"), reason="needs the connect extra")
@pytest.mark.slow
def test_five_large_arrow_tables_are_ranked_over_connect(tmp_path):
    code, out, err = finished([sys.executable, "-m", "tests.scenarios", "large_arrow_tables", tmp_path])
    assert code == 0, err
    assert str([21_000] * 5) in out


def kill_a_busy_executor(process):
    """One whose Python worker is at work, and so in the middle of a scan."""
    family = psutil.Process(process.pid).children(recursive=True)
    executors = [each for each in family if "CoarseGrainedExecutorBackend" in " ".join(each.cmdline())]
    workers = {worker: executor for executor in executors for worker in executor.children(recursive=True)}
    before = {worker: worker.cpu_times().user for worker in workers}
    while process.poll() is None:
        for worker, executor in workers.items():
            if worker.cpu_times().user > before[worker] + 0.05:
                return executor.kill()
        time.sleep(0.005)


@pytest.mark.slow
def test_killing_an_executor_changes_no_figure(folder, tmp_path):
    """With the commands of docs/cluster.md, on a cluster whose Python has the package only if it is shipped."""
    commands = re.search(
        r"```sh\n(python -m zipfile.*?)\n(spark-submit.*?)```", (ROOT / "docs/cluster.md").read_text(), re.S
    )
    for name in ("repeval_spark", "jobs"):
        shutil.copytree(ROOT / name, tmp_path / name)
    subprocess.run([sys.executable, *shlex.split(commands[1])[1:]], cwd=tmp_path, check=True)
    shutil.rmtree(tmp_path / "repeval_spark")
    python = tmp_path / "python"
    python.write_text(
        f'#!/bin/sh\nPYTHONPATH="$PYTHONPATH:{sysconfig.get_path("purelib")}" exec {sys.executable} -S "$@"\n'
    )
    python.chmod(0o755)
    documented = shlex.split(commands[2].replace("\\\n", " ").replace("yarn", "local-cluster[2,1,1024]"))
    options = documented[1 : documented.index("jobs/audit.py")]
    if pyspark.__version__.startswith("3"):
        options[options.index("--packages") + 1] = "io.delta:delta-spark_2.12:3.3.3"
    local = {
        "driver.host": "127.0.0.1",
        "ui.enabled": "false",
        "sql.shuffle.partitions": 2,
        "databricks.delta.snapshotPartitions": 1,
    }
    for key, value in (local | {"executor.extraJavaOptions": sessions.QUICK_JVM, "executor.memory": "1g"}).items():
        options += ["--conf", f"spark.{key}={value}"]
    home = tmp_path / "spark"  # its workers write their logs under SPARK_HOME
    home.mkdir()
    for name in ("bin", "jars", "python"):
        (home / name).symlink_to(Path(pyspark.__file__).parent / name)
    (home / "RELEASE").touch()
    command = [
        home / "bin/spark-submit",
        *options,
        "jobs/audit.py",
        folder / "large",
        "--label",
        "label",
        "--output",
        "./out",
    ]
    scala = "2.12" if pyspark.__version__.startswith("3") else "2.13"
    environment = {
        "SPARK_HOME": str(home),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYSPARK_PYTHON": str(python),
        "SPARK_SCALA_VERSION": scala,
    }
    with (
        open(tmp_path / "log", "w") as log,
        started(["sh", "-c", '"$@" 2>&1', "sh", *command], tmp_path, **environment) as process,
    ):
        for line in process.stdout:
            log.write(line)
            if "scores the clusters" in line:
                threading.Thread(target=kill_a_busy_executor, args=(process,), daemon=True).start()
        assert process.wait() == 0, (tmp_path / "log").read_text()[-3000:]
    assert re.search(r"Lost task .*ExecutorLostFailure", (tmp_path / "log").read_text())  # it was running one
    rows = DeltaTable(str(tmp_path / "out")).to_pyarrow_table().to_pylist()
    saved = {
        " ".join(str(row[name]) for name in ("variant", "metric", "params", "scope", "key")): row["value"]
        for row in rows
    }
    assert_same_figures(saved, figures(rs.evaluate(rs.Dataset(str(folder / "large"), label="label"))))


@pytest.mark.slow
def test_the_documented_spark_submit_finds_a_table_in_a_hive_metastore(folder, tmp_path):
    submit = [Path(REPEVAL).parent / "spark-submit", "--properties-file", ROOT / "conf/spark-submit.properties"]
    submit += ["--master", "local[1]", "--conf", "spark.ui.enabled=false", "--conf", "spark.driver.host=127.0.0.1"]
    submit += ["--conf", "spark.databricks.delta.snapshotPartitions=1"]
    submit += ["--packages", "io.delta:delta-spark_2.12:3.3.3"] * pyspark.__version__.startswith("3")
    (tmp_path / "register.py").write_text(
        "from pyspark.sql import SparkSession\n"
        f"SparkSession.builder.getOrCreate().sql(\"CREATE TABLE kept USING delta LOCATION '{folder / 'weeks'}'\")"
    )
    local = {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable, "PYSPARK_DRIVER_PYTHON": sys.executable}
    assert finished([*submit, "register.py"], tmp_path, **local)[0] == 0
    code, out, _ = finished([*submit, ROOT / "jobs/audit.py", "kept", "--metrics", "rows"], tmp_path, **local)
    assert (code, "Scored all 600 rows" in out) == (0, True)
    assert "spark.sql.catalogImplementation=hive" in (ROOT / "docs/cluster.md").read_text().split("```")[1]
