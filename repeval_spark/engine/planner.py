"""Summaries, declared by name, and the planner that computes them in as few reads of a table as they allow.

A summary is a function whose parameters name other summaries. One that reads the table is a generator: it yields a
`Scan` and is sent what the scan found. It may yield again, and may yield a list of other subjects' summaries.
"""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from repeval_spark import progress
from repeval_spark.engine.roles import Roles
from repeval_spark.engine.scan import Part, Parts
from repeval_spark.engine.table import MemoryTable, Table
from repeval_spark.errors import TooFewRows, unknown
from repeval_spark.options.settings import Settings
from repeval_spark.results import listed

T = TypeVar("T")
When = Callable[[Roles, Settings], object]


@dataclass(eq=False)
class Scan:
    """Answered with the part's summary, or for a mapping of parts, with a mapping of those that saw a row."""

    table: Table
    parts: Part | Parts
    found: dict[Any, Any] | None = None


Wants = list[tuple["Subject", str]]
Steps = Generator[Scan | Wants, Any, T]


@dataclass(frozen=True)
class Missing:
    """In place of a summary. With a reason, the metrics that need it are undefined; without, they are left out."""

    reason: str | None = None


@dataclass(frozen=True)
class Summary:
    make: Callable[..., Any] | None  # None: the study supplies it
    needs: tuple[str, ...] = ()
    when: When | None = None
    passes: int = 0  # the most that it takes
    doing: str = ""  # for progress and the dry run

    @staticmethod
    def of(make: Callable[..., Any], when: When | None = None, passes: int | None = None, doing: str = "") -> Summary:
        passes = int(inspect.isgeneratorfunction(make)) if passes is None else passes
        return Summary(make, tuple(inspect.signature(make).parameters), when, passes, doing)


SUMMARIES: dict[str, list[Summary]] = defaultdict(list)


def summary(
    make: Any = None, *, name: str = "", when: When | None = None, passes: int | None = None, doing: str = ""
) -> Any:
    """Declare the decorated function under its name. Of several with one name, the last whose `when` holds counts."""
    if make is None:
        return lambda make: summary(make, name=name, when=when, passes=passes, doing=doing)
    SUMMARIES[name or make.__name__].append(Summary.of(make, when, passes, doing or f"finds {make.__name__}"))
    return make


def supplied(*names: str, doing: str = "") -> None:
    """Declare summaries that a study gives its subjects, or works out after the passes."""
    for name in names:
        SUMMARIES[name].append(Summary(None, doing=doing))


supplied("table", "settings", "roles", "platform", "subject", "needs")


class Subject:
    """One thing to score. `given` holds its table, settings and roles, and any summary that is fixed beforehand.

    A given `Summary` replaces the declared one. A `lenient` subject takes too few rows for a result, not an error.
    """

    def __init__(self, names: Iterable[str], lenient: bool = False, **given: Any) -> None:
        self.names, self.lenient = tuple(dict.fromkeys(names)), lenient
        self.own = {name: value for name, value in given.items() if isinstance(value, Summary)}
        self.known = {name: value for name, value in given.items() if name not in self.own} | {"subject": self}
        self._fixed = set(self.known)
        self.known.setdefault("needs", self.closure(self.names))
        self.running: dict[str, tuple[Steps[Any], Scan | Wants]] = {}

    def __getitem__(self, name: str) -> Any:
        return self.known[name]

    def get(self, name: str) -> Any:
        """None if the summary was not needed, or is missing."""
        return None if isinstance(found := self.known.get(name), Missing) else found

    def declared(self, name: str) -> Summary:
        if name in self.own:
            return self.own[name]
        for each in reversed(SUMMARIES.get(name, [])):
            if each.when is None or each.when(self["roles"], self["settings"]):
                return each
        raise unknown("summary", name, SUMMARIES)

    def closure(self, names: Iterable[str]) -> frozenset[str]:
        """`names`, and all that they rest on. It goes no deeper than what was given."""
        found, waiting = set[str](), list(names)
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += () if name in self._fixed else self.declared(name).needs
        return frozenset(found)

    def fork(self, **given: Any) -> Subject:
        """The same subject with other values. It keeps whatever does not rest on them."""
        kept = {name: value for name, value in self.known.items() if not given.keys() & self.closure([name])}
        return Subject(self.names, self.lenient, **(self.own | kept | given))


def plan(subject: Subject) -> list[dict[str, Summary]]:
    """The summaries that each pass serves. This reads nothing, and needs only the subject's roles and settings."""
    passes: dict[int, dict[str, Summary]] = defaultdict(dict)
    depths: dict[str, int] = {}

    def depth(name: str) -> int:
        if name not in depths:
            own = Summary(None) if name in subject.known else subject.declared(name)
            depths[name] = max(map(depth, own.needs), default=0) + bool(own.passes)
            if own.passes:
                passes[depths[name]][name] = own
        return depths[name]

    for name in subject.names:
        depth(name)
    return [passes[number] for number in sorted(passes)]


def measure(subjects: Sequence[Subject], names: Sequence[str] | None = None) -> None:
    """Compute each subject's summaries, or only `names`. Every scan that is ready shares one read of its table."""
    wants = [(each, name) for each in subjects for name in (each.names if names is None else names)]
    wants.sort(key=lambda want: want[1] != "health")  # bad vectors are refused before anything is made of them
    stages = plan(subjects[-1]) if names is None else []
    most = sum(max(each.passes for each in stage.values()) for stage in stages)
    number = 0
    while True:
        number += 1
        ready: dict[Scan, str] = {}
        if _advance_all(wants, ready):
            return
        by_root: dict[Table, list[Scan]] = defaultdict(list)
        for scan in ready:
            by_root[scan.table.root].append(scan)
        if len({isinstance(root, MemoryTable) for root in by_root}) > 1:  # what these give may join the real read
            by_root = {root: scans for root, scans in by_root.items() if isinstance(root, MemoryTable)}
            number -= 1
        for root, scans in by_root.items():
            doing = dict.fromkeys(ready[each] for each in scans)
            later = [stage for stage in stages if not stage.keys() & {*subjects[-1].known, *subjects[-1].running}]
            then = f"; {len(later)} more to come" if later else ""
            progress.step(f"Pass {number} {listed(list(doing))}{then}", root.rows, (number, max(most, number)))
            _read(root, scans)


def _advance_all(wants: Wants, ready: dict[Scan, str]) -> bool:
    """Goes on past one that must wait, so that all their scans are ready together."""
    return sum(_advance(subject, name, ready) for subject, name in wants) == len(wants)


def _advance(subject: Subject, name: str, ready: dict[Scan, str]) -> bool:
    """Work on a summary until it is known, or waits for a scan, which is then put in `ready`."""
    if name in subject.known:
        return True
    own = subject.declared(name)
    try:
        if name not in subject.running:
            if not _advance_all([(subject, need) for need in own.needs], ready):
                return False
            given = [subject[need] for need in own.needs]
            missing = next((each for each in given if isinstance(each, Missing)), None)
            made = missing or (own.make(*given) if own.make else Missing())
            if not isinstance(made, Generator):
                raise StopIteration(made)
            subject.running[name] = made, next(made)
        while True:
            steps, request = subject.running[name]
            if isinstance(request, Scan) and request.found is None:
                ready[request] = own.doing
                return False
            if isinstance(request, list) and not _advance_all(request, ready):
                return False
            subject.running[name] = steps, steps.send(_answer(request))
    except StopIteration as done:
        subject.known[name] = done.value
    except TooFewRows as error:
        if not subject.lenient:
            raise
        subject.known[name] = Missing(str(error))
    subject.running.pop(name, None)
    return True


def _answer(request: Scan | Wants) -> Any:
    if isinstance(request, list):
        for missing in (other[name] for other, name in request if isinstance(other[name], Missing)):
            raise StopIteration(missing)
        return [other[name] for other, name in request]
    if isinstance(request.parts, Mapping):
        return request.found
    if not request.found:
        raise TooFewRows("No row has a usable vector.")
    return request.found[None]


def _read(root: Table, scans: Sequence[Scan]) -> None:
    parts: dict[tuple[Scan, Any], Part] = {}
    for scan in scans:
        scan.found, own = {}, scan.parts if isinstance(scan.parts, Mapping) else {None: scan.parts}
        parts |= {(scan, key): replace(part, steps=scan.table.steps) for key, part in own.items()}
    for (scan, key), found in root.scan(parts).items():
        scan.found = (scan.found or {}) | {key: found}
