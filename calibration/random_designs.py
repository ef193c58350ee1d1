"""What the studies of random designs share."""

import json
import subprocess
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import lmerpy


def outcome(case: Any, causes: Mapping[str, str]) -> tuple[Any, list[str]]:
    """`case.fit()`, unless it was refused, and the `causes` that were named. Any other ending starts with FAULT."""
    fit = None
    messages = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            fit = case.fit()
            numbers = [*lmerpy.summary(fit).coefficients.to_numpy().ravel(), lmerpy.logLik(fit), *lmerpy.fitted(fit)]
            if not np.isfinite(numbers).all():
                messages.append("a number is not finite")
        except Exception as error:
            messages.append(repr(error))
    messages += [str(warning.message) for warning in caught]
    named = [next((cause for text, cause in causes.items() if text in said), f"FAULT {said}") for said in messages]
    return fit, sorted(set(named))


def answers_from_r(rscript: str, script: Path, jobs: list[Any], *arguments: str) -> Any:
    """Run a script that reads its jobs from one JSON file and writes its answers to another."""
    with tempfile.TemporaryDirectory() as folder:
        given = Path(folder, "jobs.json")
        found = Path(folder, "answers.json")
        given.write_text(json.dumps(jobs))
        subprocess.run([rscript, script, given, found, *arguments], check=True)
        return json.loads(found.read_text())
