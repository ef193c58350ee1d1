"""One Bayesian fit with default settings. The time includes importing PyMC, which the call does."""

import json
import sys
import time
from pathlib import Path

import lmerpy
from benchmarks.frames import read_frame
from benchmarks.runners.timing import peak_mb

if __name__ == "__main__":
    job_file, result_file, draws_file, cores, seed = sys.argv[1:]
    job = json.loads(Path(job_file).read_text())
    data = read_frame(Path(job["csv"]), job["factors"])
    family = "gaussian" if job["task"] == "lmer" else "binomial"
    start = time.perf_counter()
    cpu_start = time.process_time()
    fit = lmerpy.stan_glmer(job["formula"], data, family, cores=int(cores), seed=int(seed))
    times = {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu_start}
    Path(result_file).write_text(json.dumps(times | {"peak_mb": peak_mb()}))
    fit.to_frame(["alpha", "beta", "aux", "Sigma"]).to_csv(draws_file, index=False)
