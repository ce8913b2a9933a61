"""How many clusters, and how large a sample they need."""

import math
from collections import Counter

from repeval_spark import limits
from repeval_spark.clustering import fitting
from repeval_spark.clustering.fitting import SavedCentres
from repeval_spark.clustering.refining import Measured
from repeval_spark.engine import Labels, Roles, Steps, Subject, Table, summary
from repeval_spark.errors import InputError, TooFewRows
from repeval_spark.options import estimators
from repeval_spark.options.settings import Settings


@summary(name="k")
def default_k(class_sizes: Counter[str], usable: int, saved_centres: SavedCentres) -> int:
    if 2 <= len(class_sizes) <= limits.CLASSES:
        return len(class_sizes)
    # A k that followed the row count would renumber the clusters every week.
    if saved_centres.same_series and saved_centres.centres is not None and len(saved_centres.centres) <= usable:
        return len(saved_centres.centres)
    return math.isqrt(min(usable, 10_000))


@summary(name="k", when=lambda roles, _: roles.has("cluster"))
def given_k(measured: Measured | None) -> int | None:
    return len(measured.moments.filled) if measured else None


@summary(name="k", when=lambda _, settings: settings.k or settings.estimator is not None)
def set_k(usable: int, roles: Roles, settings: Settings) -> int | None:
    """None leaves the number to the user's estimator."""
    if not settings.k:
        return None
    for name, rows in (("the number of usable rows", usable), ("fit_rows", settings.fit_rows or usable)):
        if settings.k[-1] > rows and not roles.has("cluster"):
            raise TooFewRows(f"k is {settings.k[-1]:,}, above {name}, {rows:,}. Lower k.")
    return settings.k[0]


@summary(passes=0)
def sample_rows(table: Table, roles: Roles, settings: Settings, needs: frozenset[str], subject: Subject) -> Steps[int]:
    """Enough for the largest k that the run could settle on."""
    most = limits.most_clusters(table.dimension)
    if settings.k and settings.k[-1] > most:
        raise InputError(f"k is {settings.k[-1]:,}; the limit at {table.dimension:,} dimensions is {most:,}. Lower k.")
    if roles.has("cluster") or "fitted" not in needs:
        return limits.EXACT_ROWS
    limits.require_sample("fit_rows", min(settings.fit_rows or 0, table.rows), table.dimension)
    own = subject.get("k") if settings.estimator is None else estimators.own_count(settings.estimator)
    ks = settings.k or ([own] if own else [])
    if not ks:
        found: list[Labels] = yield [(subject, "labels")]
        ks = list(range(1, max(100, min(len(found[0].values or ()), limits.CLASSES)) + 1))
    return max(limits.EXACT_ROWS, 11 * max(ks), *(fitting.fit_rows(settings, k, table.dimension) for k in ks))
