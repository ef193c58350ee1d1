"""Run with release 0.1.0, this wrote the files beside it: fits with families in that release's NumPy-only form."""

import json
from pathlib import Path

import numpy as np
from scipy import special

import lmerpy as lp


class Geometric(lp.Family):
    name = "geometric"
    links = ("log",)
    discrete = True

    def start(self, y, weights):
        return y + 0.5

    def log_density(self, y, mu, weights, dispersion):
        return weights * (special.xlogy(y, mu) - (y + 1) * np.log1p(mu))

    def variance(self, mu, dispersion):
        return mu + mu**2, 1 + 2 * mu


class Waiting(lp.Family):
    """A gamma distribution, whose dispersion is one over its shape."""

    name = "waiting"
    links = ("log",)
    has_dispersion = True

    def log_density(self, y, mu, weights, dispersion):
        shape = 1 / dispersion
        return shape * np.log(shape * y / mu) - shape * y / mu - np.log(y) - special.gammaln(shape)

    def log_density_slope(self, y, mu, weights, dispersion):
        shape = 1 / dispersion
        return -shape * (np.log(shape * y / mu) + 1 - y / mu - special.digamma(shape))

    def variance(self, mu, dispersion):
        return dispersion * mu**2, 2 * dispersion * mu


if __name__ == "__main__":
    fits = {
        "geometric": lp.glmer("TICKS ~ YEAR + (1 | LOCATION)", lp.load_dataset("grouseticks"), Geometric()),
        "waiting": lp.glmer("Reaction ~ Days + (1 | Subject)", lp.load_dataset("sleepstudy"), Waiting()),
    }
    for name, fit in fits.items():
        path = Path(__file__).with_name(name)
        lp.save(fit, path.with_suffix(".lmerpy"))
        figures = {
            "tests": lp.summary(fit).coefficients.to_numpy().tolist(),
            "AIC": lp.AIC(fit),
            "fitted": lp.fitted(fit)[::9].tolist(),
            "sigma": lp.sigma(fit),
        }
        path.with_suffix(".json").write_text(json.dumps(figures) + "\n")
