"""Release 0.1.0 as a peer, taken from this repository's history."""

import os
import subprocess
import sys
import tarfile
from io import BytesIO
from pathlib import Path

COMMIT = "211e4db"
ROOT = Path(__file__).parent.parent


def checkout(folder: Path) -> str:
    target = folder / COMMIT
    if not target.exists():
        archive = subprocess.run(["git", "archive", COMMIT, "repeval_spark"], cwd=ROOT, capture_output=True, check=True)
        with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
            files.extractall(target, filter="data")
    return str(target)


def enter(code: str | None) -> None:
    """In a new process, before repeval is imported. Spark's workers look first in the folder that they start in."""
    os.chdir(code or ROOT)
    sys.path.insert(0, os.getcwd())
