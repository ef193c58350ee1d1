"""The results of a run, and their JSON form."""

import json
import os
import platform
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path

from benchmarks.measure import Result


@dataclass
class Row:
    """One workload's results by package. `job` identifies the model and the data they were taken on."""

    job: str
    origin: str
    results: dict[str, Result] = field(default_factory=dict)
    reused: list[str] = field(default_factory=list)
    is_vast: bool = False


@dataclass
class Record:
    hardware: str
    rows: dict[str, Row] = field(default_factory=dict)
    startup: dict[str, Result] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1))


def load_rows(path: Path) -> dict[str, Row]:
    return {
        name: Row(**row | {"results": {package: Result(**r) for package, r in row["results"].items()}})
        for name, row in json.loads(path.read_text())["rows"].items()
    }


def describe_hardware() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    parts = [model[1] if model else platform.processor() or platform.machine(), f"{os.cpu_count()} cores"]
    if hasattr(os, "sysconf"):
        parts.append(f"{os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE') / 2**30:.0f} GiB")
    # These change the speed of BLAS and of the kernels, so a reader needs to know of them.
    settings = [f"{k}={v}" for k, v in os.environ.items() if re.match(r"OPENBLAS_|\w+_NUM_THREADS$", k)]
    return ", ".join([*parts, f"{platform.system()} {platform.machine()}", *settings])
