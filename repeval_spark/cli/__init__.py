"""The `repeval` command: parse, call, print."""

import sys
import traceback
from collections.abc import Sequence

from repeval_spark.cli import signals
from repeval_spark.errors import CheckFailed, InputError, first_line, without_credentials
from repeval_spark.progress import printable

BROKE, BAD_INPUT, CHECK_FAILED = 1, 2, 3


def main(argv: Sequence[str] | None = None) -> None:
    """Returns None on success and exits otherwise: a Databricks wheel task fails on sys.exit(0)."""
    options: dict[str, object] = {}
    try:
        with signals.stoppable():
            from repeval_spark.cli import arguments, commands, showing  # slow enough to be interrupted

            options = arguments.parse(argv)
            with showing.progress_shown(bool(options.get("quiet"))):
                commands.run(options)
    except signals.Stopped as stop:
        _stop(128 + stop.number, f"Stopped by {stop.number.name}.")
    except InputError as error:
        _stop(BAD_INPUT, str(error))
    except CheckFailed as error:
        _stop(CHECK_FAILED, f"Check {error}")
    except Exception as error:
        if options.get("debug"):
            print(without_credentials(traceback.format_exc()), file=sys.stderr)
        _stop(BROKE, f"The run broke: {_cause(error)} (--debug shows the stack trace)")


def _cause(error: Exception) -> str:
    """A worker's error has its cause on the last line of the Python traceback; the JVM's, on the first."""
    lines = str(error).splitlines()
    frames = [at for at, line in enumerate(lines) if line.lstrip().startswith('File "')]
    causes = [line for line in lines[frames[-1] :] if line and not line[0].isspace()] if frames else []
    return causes[0] if causes else f"{type(error).__name__}: {first_line(error)}"


def _stop(code: int, message: str) -> None:
    print(f"repeval: {printable(message)}", file=sys.stderr)
    sys.exit(code)
