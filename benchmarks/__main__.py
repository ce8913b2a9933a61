"""Run repeval and each peer on the same Delta tables, and print time, quality and peak memory."""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from multiprocessing import get_context
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks import before
from benchmarks.cases import Case, prepared_cases
from benchmarks.measure import Measurement, Work, measure

QUICK = ("small", "kmeans", "squared", "silhouette", "audit-1m", "external", "join", "real-join")
QUICK_SCALE = 0.05


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help="Only these cases (see benchmarks/cases.py)")
    parser.add_argument("--quick", action="store_true", help="A twentieth of the rows, in one session; no targets")
    parser.add_argument("--real", nargs=3, metavar=("PATH", "EMBEDDING", "LABEL"), help="A table of real embeddings")
    parser.add_argument("--folder", type=Path, default=Path(__file__).parent / "data", help="Where the tables are kept")
    options = parser.parse_args()
    names, folder = options.names or (QUICK if options.quick else ()), options.folder.absolute()
    real = options.real and [str(Path(options.real[0]).absolute()), *options.real[1:]]
    # One process and session for each driver memory, so that repeval's 2 GB are really all that it has.
    with ExitStack() as stack:

        @cache
        def session(_: str, code: str | None) -> ProcessPoolExecutor:
            return stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"), before.enter, (code,)))

        def run(work: Work) -> Measurement:
            return session("2g" if options.quick else work.memory, work.code).submit(measure, work).result()

        scale = QUICK_SCALE if options.quick else 1
        chosen = session("2g", None).submit(prepared_cases, folder, scale, real, names).result()
        if not chosen:
            parser.error("no such case")
        headers = "Work", "repeval", "Against", "Ratio", "Target", "Quality (peer's)", "Peak MB: driver, JVM, worker"
        table, measured = Table(*headers, "M rows read, MB shuffled", box=box.MARKDOWN), {}
        for case in chosen:
            measured[case.name] = mine = run(case.ours)
            cells = _cells(case, mine, run(case.peer), options.quick)
            print(" | ".join(cells), file=sys.stderr, flush=True)
            table.add_row(*cells)
    if {"audit-1m", "audit-10m"} <= measured.keys():
        table.add_row(*_growth(measured["audit-1m"], measured["audit-10m"]))
    Console(width=300).print(table)


def _cells(case: Case, mine: Measurement, peer: Measurement, quick: bool) -> list[str]:
    ratio = mine.seconds / peer.seconds
    target = (
        "" if case.target is None or quick else f"{_times(case.target)}: {'met' if ratio <= case.target else 'MISSED'}"
    )
    quality = [
        f"{name} {value:.8g}" + (f" ({peer.quality[name]:.8g})" if name in peer.quality else "")
        for name, value in mine.quality.items()
        if name in peer.quality or name == "silhouette_error" or (name == "purity" and not peer.quality)
    ]
    memory = ", ".join(f"{size:,.0f}" for size in mine.megabytes.values())
    title = case.title + (", scaled down" if quick else "")
    return [
        title,
        f"{mine.seconds:.1f} s",
        f"{case.against}: {peer.seconds:.1f} s" + ", unfinished" * peer.stopped,
        "over " * peer.stopped + _times(ratio),
        target,
        "; ".join(quality),
        memory,
        ", ".join(f"{each:,.1f}" for each in mine.traffic),
    ]


def _growth(small: Measurement, large: Measurement) -> list[str]:
    ratio, memory = (
        large.seconds / small.seconds,
        [large.megabytes[role] / size for role, size in small.megabytes.items()],
    )
    target = f"10 x the time, 1.2 x the memory: {'met' if ratio <= 10 and max(memory) <= 1.2 else 'MISSED'}"
    return [
        "Default audit; 1M to 10M rows",
        "",
        "Itself",
        _times(ratio),
        target,
        "",
        ", ".join(f"{each:.2f} x" for each in memory),
    ]


def _times(ratio: float) -> str:
    return f"{1 / ratio:.1f} x faster" if ratio < 1 else f"{ratio:.1f} x the time"


if __name__ == "__main__":
    main()
