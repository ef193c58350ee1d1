"""Take one measurement in a process of its own."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.packages import CHECKOUT
from benchmarks.workloads import SLEEP

FIRST_SCRIPT = f"import lmerpy as l; print(l.summary(l.lmer({SLEEP!r}, l.load_dataset('sleepstudy'))))"


@dataclass(frozen=True)
class Result:
    """A measurement, or in `status` why there is none: "n/a", "failed" or the time limit."""

    status: str = "ok"
    detail: str = ""
    seconds: float = float("nan")
    repeats: int = 0
    criterion: float = float("nan")
    peak_mb: float | None = None
    version: str = ""


def measure(command: list[str], job: Path, limit: float) -> Result:
    # The result comes back in a file, because the packages print what they like.
    output = job.with_name("result.json")
    output.unlink(missing_ok=True)
    failure = _failure([*command, str(job), str(output)], limit)
    return failure or Result(**json.loads(output.read_text()))


def measure_startup(limit: float) -> dict[str, Result]:
    """Wall time of a whole new process that imports lmerpy, fits sleepstudy and prints the summary."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # as after pip's install, Python's own code is compiled
        seconds = []
        for _ in range(6):  # the first run fills the cache for the other five
            start = time.perf_counter()
            if failure := _failure([sys.executable, "-c", FIRST_SCRIPT], limit, environment):
                return {"empty Numba cache": failure}
            seconds.append(time.perf_counter() - start)
    return {
        "warm": Result(seconds=statistics.median(seconds[1:]), repeats=5),
        "empty Numba cache": Result(seconds=seconds[0], repeats=1),
    }


def _failure(command: list[str], limit: float, environment: dict[str, str] | None = None) -> Result | None:
    try:
        done = subprocess.run(
            command, cwd=CHECKOUT, env=environment, timeout=limit, capture_output=True, text=True, check=False
        )
    except subprocess.TimeoutExpired:
        return Result("timed out", f"warm-up and timing took over {limit:g} s")
    if done.returncode == 0:
        return None
    lines = [line for line in done.stderr.splitlines() if line.strip() not in ("", "Execution halted")]
    return Result("failed", lines[-1] if lines else f"exit status {done.returncode}")
