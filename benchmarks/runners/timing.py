"""The timing loop of every Python runner."""

import json
import re
import statistics
import sys
import time
from collections.abc import Callable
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
        result = _time(tasks[job["task"]], job, data)
    except UnsupportedError as error:
        result = {"status": "n/a", "detail": str(error)}
    result["version"] = f"{version(distribution)} (Python {sys.version.split()[0]}, NumPy {version('numpy')})"
    result_file.write_text(json.dumps(result))


def _time(task: Task, job: Job, data: pd.DataFrame) -> dict[str, Any]:
    task(job, data)
    rule, seconds = job["repeats"], []
    while True:
        start = time.perf_counter()
        criterion = task(job, data)
        seconds.append(time.perf_counter() - start)
        calls, spent = len(seconds), sum(seconds)
        enough = calls >= rule["least"] and spent >= rule["seconds"]
        if enough or calls >= rule["most"] or spent >= rule["patience"]:
            break
    median = statistics.median(seconds)
    return {"seconds": median, "repeats": calls, "criterion": criterion, "peak_mb": _peak_mb()}


def _peak_mb() -> float | None:
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    # Linux's ru_maxrss starts at the parent's size; VmHWM belongs to this program alone.
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(found[1]) * 1024 / 1e6 if found else None
