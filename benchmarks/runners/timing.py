"""The timing loop of every Python runner."""

import json
import re
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.frames import read_frame

Job = dict[str, Any]
Task = Callable[[Job, pd.DataFrame], float]  # does the work and returns -2 log-likelihood
Prepare = Callable[[Job, pd.DataFrame], None]  # untimed; adapts the job or the data in place


class UnsupportedError(Exception):
    """The package cannot express this workload."""


def main(distribution: str, tasks: dict[str, Task], prepare: Prepare | None = None) -> None:
    job_file, result_file = map(Path, sys.argv[1:])
    job = json.loads(job_file.read_text())
    try:
        if job["task"] not in tasks:
            raise UnsupportedError(f"no {job['task']} task")
        data = read_frame(Path(job["csv"]), job["factors"])
        if prepare:
            prepare(job, data)
        data = _in_form(job, data)
        result = timed(lambda: tasks[job["task"]](job, data), job["repeats"])
    except UnsupportedError as error:
        result = {"status": "n/a", "detail": str(error)}
    result["version"] = f"{version(distribution)} (Python {sys.version.split()[0]}, NumPy {version('numpy')})"
    result_file.write_text(json.dumps(result))


def _in_form(job: Job, data: pd.DataFrame) -> Any:
    if job["form"] == "pandas":
        return data
    data = data.astype(dict.fromkeys(job["factors"], str))
    if job["form"] == "strings":
        return data
    import polars

    return polars.DataFrame({name: column.to_list() for name, column in data.items()})


def timed(call: Callable[[], Any], rule: Mapping[str, float], before: Callable[[], Any] = object) -> dict[str, Any]:
    """The median time of `call` after a warm-up, and what it returns. `before` runs untimed ahead of each call.

    See `jobs.REPEATS` for the rule.
    """
    before()
    call()
    first = time.perf_counter()
    seconds = []
    while True:
        before()
        start = time.perf_counter()
        criterion = call()
        seconds.append(time.perf_counter() - start)
        calls = len(seconds)
        spent = time.perf_counter() - first
        enough = calls >= rule["least"] and spent >= rule["seconds"]
        if enough or calls >= rule["most"] or spent >= rule["patience"]:
            break
    median = statistics.median(seconds)
    return {"seconds": median, "repeats": calls, "criterion": criterion, "peak_mb": peak_mb()}


def peak_mb() -> float | None:
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    # Linux's ru_maxrss starts at the parent's size; VmHWM belongs to this program alone.
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(found[1]) * 1024 / 1e6 if found else None
