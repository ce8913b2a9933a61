"""Whose jobs a run's jobs are, and what a signal stops."""

import signal
import threading
import time

import numpy as np
import pytest

import repeval_spark as rs
from repeval_spark.cli import signals
from repeval_spark.kernels.threads import side_by_side
from repeval_spark.spark.session import in_callers_job_group
from tests.tables import blobs


@pytest.mark.quick
def test_every_job_of_a_join_and_of_the_probes_is_in_the_callers_group(spark, frame, classic_only):
    vectors, classes = blobs(200)
    table, context = frame(id=np.arange(200), embedding=vectors, y=classes), spark.sparkContext
    ungrouped = set(context.statusTracker().getJobIdsForGroup(None))
    context.setJobGroup("caller", "")
    try:
        rs.nearest_neighbors(table, table).collect()
        rs.evaluate(rs.Dataset(table, label="y"), metrics="probe_loss", probe="linear")
    finally:
        context.setLocalProperty("spark.jobGroup.id", None)
    assert context.statusTracker().getJobIdsForGroup("caller")
    assert set(context.statusTracker().getJobIdsForGroup(None)) <= ungrouped


@pytest.mark.core
def test_threads_inherit_the_callers_tags(spark):
    if not hasattr(spark, "addTag"):
        pytest.skip("classic Spark 3.5 has no session tags")
    spark.addTag("caller")
    try:
        tags = side_by_side(in_callers_job_group(spark, lambda _: set(spark.getTags())), range(2))
    finally:
        spark.removeTag("caller")
    assert tags == [{"caller"}] * 2


@pytest.mark.core
@pytest.mark.quick
def test_a_signal_cancels_only_the_runs_own_jobs(spark, tmp_path):
    def wait_for(name):
        def task(batches):
            (tmp_path / f"{name} started").touch()
            for _ in range(600):
                if not (tmp_path / "go").exists():
                    time.sleep(0.1)
            yield from batches

        return spark.range(1, numPartitions=1).mapInArrow(task, "id long").collect()

    def signal_once_both_run():
        while len(list(tmp_path.glob("* started"))) < 2:
            time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)

    results = []
    stranger = threading.Thread(target=lambda: results.extend(wait_for("stranger")))
    stranger.start()
    threading.Thread(target=signal_once_both_run, daemon=True).start()
    with pytest.raises(signals.Stopped), signals.stoppable(), signals.own_jobs(spark):
        wait_for("ours")
    (tmp_path / "go").touch()
    stranger.join()
    assert len(results) == 1


def test_an_interruption_ends_the_work_of_every_thread():
    started, ended = threading.Barrier(2), threading.Semaphore(0)

    def endless(item):
        try:
            started.wait()
            if item:
                time.sleep(0.1)
                signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            for _ in range(3_000):
                time.sleep(0.01)
        except KeyboardInterrupt:
            ended.release()

    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            side_by_side(endless, range(2))
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert ended.acquire(timeout=20)
    assert ended.acquire(timeout=20)
