"""One Spark session for all tests: classic, or with --connect, Spark Connect as strict as serverless compute."""

import itertools
from copy import copy

import pytest
from threadpoolctl import threadpool_limits

from repeval_spark import limits
from repeval_spark.cli import main
from repeval_spark.engine.planner import SUMMARIES
from repeval_spark.metrics import GROUPS, METRICS
from repeval_spark.spark.table import SparkTable
from repeval_spark.studies import compare  # noqa: F401  (declares the studies' summaries before any test saves them)
from tests import sessions
from tests.tables import arrow, write_delta


def pytest_addoption(parser):
    parser.addoption("--connect", action="store_true", help="Run over Spark Connect, with caching refused")


@pytest.fixture(scope="session")
def connect(request):
    return request.config.getoption("--connect")


@pytest.fixture(scope="session")
def spark(connect, tmp_path_factory):
    session = sessions.start(tmp_path_factory.mktemp("warehouse"), connect)
    yield session
    session.stop()


@pytest.fixture(scope="session")
def delta(spark, tmp_path_factory):
    """Write columns as a new Delta table, and give its path."""
    folder, numbers = tmp_path_factory.mktemp("tables"), itertools.count()
    return lambda files=1, **columns: write_delta(folder / f"t{next(numbers)}", files=files, **columns)


@pytest.fixture(scope="session")
def frame(spark):
    """Columns as a pandas source. A new Delta table takes seconds to open, so tests of a few vectors use this."""
    return lambda **columns: arrow(**columns).to_pandas()


@pytest.fixture(scope="session", autouse=True)
def _one_thread():
    """Tests run two at a time, and BLAS threads that share a core spin."""
    import sklearn.cluster  # noqa: F401  (loads the OpenMP runtime that is to be limited)

    with threadpool_limits(1):
        yield


@pytest.fixture
def unpinned(connect, tmp_path):
    """The settings that a DataFrame or view needs in this session."""
    return {"scratch": str(tmp_path / "scratch")} if connect else {}


@pytest.fixture(params=["driver", pytest.param("spark", marks=pytest.mark.slow)])
def either_path(request, monkeypatch):
    """Runs a test as it is, and again with limits so low that a small table takes the paths of a large one."""
    if request.param == "driver":
        yield request.param
        return
    lowered = {"DRIVER_ROWS": 0, "EXACT_ROWS": 400, "SHARD_BYTES": 100_000}
    for name, value in lowered.items():
        monkeypatch.setattr(limits, name, value)
    monkeypatch.setattr("repeval_spark.spark.join_plan.CHEAP_PRODUCTS", 0)
    monkeypatch.setattr("repeval_spark.spark.join_plan.TUNING_QUERIES", 100)
    monkeypatch.setattr("repeval_spark.spark.join_plan._ROWS_PER_CELL", 8)
    monkeypatch.setattr("repeval_spark.studies.neighbors._whole_if_small", lambda _: 0)
    scans, real = [], SparkTable.scan
    monkeypatch.setattr(SparkTable, "scan", lambda table, parts: scans.append(1) or real(table, parts))
    yield request.param
    assert scans, "the table was never scanned on Spark"


@pytest.fixture
def registry():
    """Forget the metrics, groups and summaries that a test declares."""
    before = [(each, {name: copy(value) for name, value in each.items()}) for each in (METRICS, GROUPS, SUMMARIES)]
    yield
    for each, held in before:
        each.clear()
        each.update(held)


@pytest.fixture
def run(capsys):
    """The command, in this process: its exit code, standard output and standard error."""

    def run(*argv):
        try:
            code = main([str(each) for each in argv])
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return run


@pytest.fixture
def classic_only(connect):
    if connect:
        pytest.skip("needs classic Spark")
