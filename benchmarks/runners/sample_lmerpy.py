"""One Bayesian fit with default settings. The time includes importing Bambi and PyMC, which the call does."""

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
    data, family = read_frame(Path(job["csv"]), job["factors"]), "gaussian" if job["task"] == "lmer" else "binomial"
    start = time.perf_counter()
    fit = lmerpy.stan_glmer(job["formula"], data, family, cores=int(cores), seed=int(seed))
    Path(result_file).write_text(json.dumps({"seconds": time.perf_counter() - start, "peak_mb": peak_mb()}))
    fit.to_frame(["alpha", "beta", "aux", "Sigma"]).to_csv(draws_file, index=False)
