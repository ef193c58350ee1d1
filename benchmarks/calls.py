"""Time what users call on a fit, on a small one and a large one, beside R, and print a Markdown table."""

import argparse
import copy
import io
import json
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from matplotlib import pyplot
from tabulate import tabulate

import lmerpy
from benchmarks.frames import read_frame
from benchmarks.jobs import find_data, write_job
from benchmarks.packages import RUNNERS
from benchmarks.record import describe_hardware
from benchmarks.runners.timing import timed
from benchmarks.workloads import PANEL, WORKLOADS, Workload

REPEATS = {"seconds": 0.3, "least": 3, "most": 50, "patience": 1.5}
NOTICEABLE = 0.01  # seconds


class Call(NamedTuple):
    ours: Callable[[Any], Any]  # of a namespace with the fit, its data, its focal predictor and a file's path
    in_r: str


def drawn(figure: Any) -> None:
    figure.savefig(io.BytesIO(), format="pdf")
    pyplot.close(figure)


KEEPING = {
    "save": Call(lambda c: lmerpy.save(c.fit, c.path), "saveRDS(fit, tempfile())"),
    "load": Call(lambda c: lmerpy.load(c.path), "readRDS(path)"),
}
LIKELIHOOD = KEEPING | {
    "summary": Call(lambda c: str(c.fit.summary()), "print(summary(with_df(fit)))"),
    "ranef with SDs": Call(lambda c: c.fit.ranef().to_frame(), "as.data.frame(ranef(fit))"),
    "predict": Call(lambda c: c.fit.predict(c.data), "predict(fit, data)"),
    "simulate 100": Call(lambda c: c.fit.simulate(100, seed=1), "simulate(fit, 100, seed = 1)"),
    "hatvalues": Call(lambda c: c.fit.hatvalues(), "hatvalues(fit)"),
    "anova": Call(lambda c: c.fit.anova(), "anova(with_df(fit))"),
    "drop1": Call(lambda c: c.fit.drop1(test="Chisq"), 'drop1(fit, test = "Chisq")'),
    "emmeans": Call(lambda c: c.fit.emmeans(c.focal).to_frame(), "summary(emmeans::emmeans(fit, job$focal))"),
    "joint_tests": Call(lambda c: c.fit.joint_tests(), "emmeans::joint_tests(fit)"),
    "avg_comparisons": Call(
        lambda c: c.fit.avg_comparisons(c.focal), "marginaleffects::avg_comparisons(fit, variables = job$focal)"
    ),
    "avg_slopes": Call(lambda c: c.fit.avg_slopes(), "marginaleffects::avg_slopes(fit)"),
    "plot_predictions": Call(
        lambda c: drawn(c.fit.plot_predictions(c.focal)),
        "print(marginaleffects::plot_predictions(fit, condition = job$focal, points = 0.3))",
    ),
    "APA table": Call(
        lambda c: lmerpy.apa_table(c.fit).to_html(),
        'insight::export_table(parameters::model_parameters(with_df(fit)), format = "markdown")',
    ),
    "standardize": Call(lambda c: c.fit.standardize_parameters(), "parameters::standardize_parameters(fit)"),
    "collinearity": Call(lambda c: c.fit.check_collinearity(), "performance::check_collinearity(fit)"),
    "rstudent": Call(lambda c: c.fit.rstudent(), "rstudent(fit)"),
    "allFit": Call(
        lambda c: c.fit.allFit(seed=1),
        # By default R returns each optimiser's error in place of a fit, and that would be timed.
        "allFit(fit, data = data, verbose = FALSE, catch.errs = FALSE)",
    ),
    "caterpillar plot": Call(lambda c: drawn(c.fit.dotplot()), "print(lattice::dotplot(ranef(fit)))"),
    "residual plot": Call(lambda c: drawn(c.fit.plot()), "print(plot(fit))"),
}
LINEAR = LIKELIHOOD | {
    "eta_squared": Call(lambda c: c.fit.eta_squared(), "effectsize::eta_squared(with_df(fit))"),
    "step": Call(lambda c: c.fit.step(), "lmerTest::step(with_df(fit))"),
}
GENERALISED = LIKELIHOOD | {
    "bootstrap 50": Call(
        lambda c: c.fit.confint(method="boot", nsim=50, seed=1),
        'confint(fit, method = "boot", nsim = 50, quiet = TRUE)',
    ),
    "profile": Call(lambda c: c.fit.confint(), "confint(fit, quiet = TRUE)"),
}
# For fits that are too large for R: without the calls that refit many times or draw every row.
VAST = {
    name: call
    for name, call in LIKELIHOOD.items()
    if name not in ("allFit", "standardize", "plot_predictions", "caterpillar plot", "residual plot")
} | {"predict with errors": Call(lambda c: c.fit.predict(c.data[:1000], se_fit=True), "")}
BAYESIAN = KEEPING | {
    "summary": Call(lambda c: str(c.fit.summary()), "print(summary(fit))"),
    "posterior_predict": Call(lambda c: c.fit.posterior_predict(seed=1), "rstanarm::posterior_predict(fit)"),
    "loo": Call(lambda c: c.fit.loo(), "rstanarm::loo(fit)"),
    "pp_check": Call(lambda c: drawn(c.fit.pp_check(seed=1)), "print(rstanarm::pp_check(fit))"),
}
FITS = {  # the model, a predictor for emmeans, and the calls
    "sleep": (WORKLOADS["sleep"], "Days", LINEAR),
    "insteval": (WORKLOADS["insteval"], "service", LINEAR),
    "panel_100k": (Workload("lmer", "panel_100k", PANEL), "t", LINEAR),
    "cbpp": (WORKLOADS["cbpp"], "period", GENERALISED),
    "verbagg": (WORKLOADS["verbagg"], "btype", GENERALISED),
    "ratings_sparse": (WORKLOADS["ratings_sparse"], "x", VAST),
    "liked_sparse": (WORKLOADS["liked_sparse"], "x", VAST),
    "stan sleep": (Workload("stan_lmer", "sleepstudy", WORKLOADS["sleep"].formula), "", BAYESIAN),
    "stan sternberg": (Workload("stan_lmer", "sternberg", "RT ~ MemorySetSize + (1 | Participant)"), "", BAYESIAN),
}


def time_ours(job: dict[str, Any], calls: dict[str, Call], path: Path) -> dict[str, float]:
    data = read_frame(Path(job["csv"]), job["factors"])
    case = SimpleNamespace(data=data, focal=job["focal"], path=path)
    sampled = lmerpy.stan_lmer(job["formula"], data, seed=1) if job["task"] == "stan_lmer" else None

    def fit_afresh() -> None:
        """So that no call gains from what an earlier one left in the fit."""
        family = [job["family"]] if job["task"] == "glmer" else []
        case.fit = copy.copy(sampled) or getattr(lmerpy, job["task"])(job["formula"], data, *family)

    def seconds(call: Call) -> float:
        return timed(lambda: call.ours(case), REPEATS, fit_afresh)["seconds"]

    return {name: seconds(call) for name, call in calls.items()}


def lines(name: str, options: argparse.Namespace) -> list[dict[str, Any]]:
    workload, focal, calls = FITS[name]
    with tempfile.TemporaryDirectory() as folder:
        job_file = write_job(workload, find_data(workload.data, None)[0], Path(folder))
        answers = Path(folder, "r.json")
        job = json.loads(job_file.read_text()) | {"focal": focal, "repeats": REPEATS, "limit": options.limit}
        ours = time_ours(job, calls, Path(folder, "fit"))
        theirs = {}
        if options.rscript and not workload.is_vast:
            job_file.write_text(json.dumps(job | {"calls": {name: call.in_r for name, call in calls.items()}}))
            command = [options.rscript, RUNNERS / "time_calls.R", job_file, answers]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            theirs = json.loads(answers.read_text())
    found = []
    for call, seconds in ours.items():
        other = theirs.get(call, "")
        is_behind = not isinstance(other, str) and seconds > max(other, NOTICEABLE)
        in_r = other if isinstance(other, str) else f"{other:.2g}"
        found.append({"fit": name, "call": call, "lmerpy": f"{seconds:.2g}" + (" (!)" if is_behind else ""), "R": in_r})
        print(*found[-1].values(), file=sys.stderr)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calls", description=__doc__)
    add = parser.add_argument
    add("fits", nargs="*", default=list(FITS), metavar="FIT", help=f"default: {', '.join(FITS)}")
    add("--rscript", metavar="PATH", help="an Rscript with the packages that benchmarks/README.md names")
    add("--limit", type=int, default=10, metavar="SECONDS", help="stop a call in R after this long (default 10)")
    options = parser.parse_args()
    warnings.simplefilter("ignore", lmerpy.LmerpyWarning)
    unknown = set(options.fits) - set(FITS)
    if unknown:
        parser.error(f"unknown fit {', '.join(sorted(unknown))}; choose from {', '.join(FITS)}")
    table = [line for name in options.fits for line in lines(name, options)]
    print(tabulate(table, "keys", "github", disable_numparse=True))
    print(f"\nMedian seconds. (!) marks a call over 10 ms that is slower than R.\n\nHardware: {describe_hardware()}.")


if __name__ == "__main__":
    main()
