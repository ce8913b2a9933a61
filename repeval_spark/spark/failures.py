"""Spark's errors: telling those that the input caused, and saying them without a Java trace."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from repeval_spark.errors import InputError, first_line, without_credentials

BROTLI = "Spark has no Brotli codec. Write the files again with compression='zstd' or 'snappy'."
FILES_CHANGED = "Run again once nothing is writing to it, or keep the rows in a Delta table."
_OWN_SQL = "Correct where or the embedding expression; try_cast, try_divide and get give null in place of an error."
# What Spark says, and what to do about it. The first match counts.
_CAUSES = {
    r"(?<=OSError: \[SOURCE_CHANGED\] )[^\n]*": FILES_CHANGED,
    r"(?:Class|codec)[^\n]*Brotli[^\n]*": BROTLI,
    r"(?:\[FAILED_READ_FILE.FILE_NOT_EXIST|\[DELTA_FILE_NOT_FOUND|FileNotFoundException: )[^\n]*": (
        "A file of the table is gone, as after VACUUM or an overwrite. Choose a later version, or leave version out."
    ),
    r"(?:No FileSystem for scheme|Class \S+FileSystem not found|UnknownHostException)[^\n]*": (
        "Check the address, and that the session has the package for that storage."
    ),
    r"(?:AccessDenied|AccessControlException|Permission denied|PERMISSION_DENIED|INSUFFICIENT_PERMISSIONS)[^\n]*": (
        "Grant access, or give another location."
    ),
    r"(?:\[DELTA_CANNOT_CREATE_LOG_PATH|Mkdirs failed|ParentNotDirectoryException)[^\n]*": (
        "Give a folder that Spark can write to."
    ),
    r"Unsupported encoding[^\n]*": "Set spark.sql.parquet.enableVectorizedReader to false for these files.",
    r"\[(?:FAILED_READ_FILE|CANNOT_READ_FILE_FOOTER|UNREADABLE_FILE)[^\n]*": "Repair or remove that file.",
    r"\[[A-Z_.]+\][^\n]*SQLSTATE: (?:22|P0)": _OWN_SQL,  # the standard's class of data exceptions
    r"\[(?:CAST_INVALID_INPUT|DIVIDE_BY_ZERO|INVALID_ARRAY_INDEX|ARITHMETIC_OVERFLOW|INVALID_FORMAT)[^\n]*": _OWN_SQL,
}


@contextmanager
def explained() -> Iterator[None]:
    """Around every public call. An error that the input caused becomes an `InputError`; none shows credentials."""
    try:
        with quietly():
            yield
    except InputError:
        raise
    except Exception as error:
        said = str(error)
        if type(error).__module__.startswith(("pyspark", "py4j", "delta")):
            for pattern, fix in _CAUSES.items():
                if found := re.search(pattern, said):
                    raise InputError(f"Spark said: {first_line(Exception(found[0])).rstrip('.')}. {fix}") from None
        if without_credentials(said) != said:
            raise InputError(f"Spark said: {first_line(error)} Check the address and its credentials.") from None
        raise


@contextmanager
def quietly() -> Iterator[None]:
    """Spark 4 logs a query's errors, stack trace and all, before it raises them."""
    loggers = []
    if module := sys.modules.get("pyspark.logger"):  # a plain logger of the same name would break Spark's own calls
        loggers = [module.PySparkLogger.getLogger(f"{kind}QueryContextLogger") for kind in ("SQL", "DataFrame")]

    def drop(_: logging.LogRecord) -> bool:
        return False

    for logger in loggers:
        logger.addFilter(drop)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(drop)
