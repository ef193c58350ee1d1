"""Random mixed-model designs, and their likelihood by the dense formulas of a textbook.

Nothing here uses lmerpy: X and Z are built from the columns, and V = ZGZ' + W^-1 is inverted whole.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import linalg, optimize

LAYOUTS = ("single", "nested", "crossed", "partly crossed")
# The formula's term for a grouping, the columns of its effects, and its structure.
TERMS = {
    "intercept": ("(1 | {})", ["one"], "us"),
    "slope": ("(x | {})", ["one", "x"], "us"),
    "two slopes": ("(x + z | {})", ["one", "x", "z"], "us"),
    "diag": ("diag(x + z | {})", ["one", "x", "z"], "diag"),
    "diag hom": ("diag(0 + f | {}, hom = TRUE)", ["f0", "f1", "f2"], "diag hom"),
    "cs": ("cs(0 + f | {})", ["f0", "f1", "f2"], "cs"),
    "cs hom": ("cs(0 + f | {}, hom = TRUE)", ["f0", "f1", "f2"], "cs hom"),
    "ar1": ("ar1(0 + f | {})", ["f0", "f1", "f2"], "ar1 hom"),
    "ar1 het": ("ar1(0 + f | {}, hom = FALSE)", ["f0", "f1", "f2"], "ar1"),
}


def covariance(structure, k, free):
    """A matrix of the structure from k * k + 1 unconstrained numbers, not all of which need matter."""
    if structure == "us":
        root = np.tril(free[: k * k].reshape(k, k))
        return root @ root.T
    sds = np.abs(np.full(k, free[0]) if "hom" in structure else free[:k])
    lags, share = np.abs(np.subtract.outer(range(k), range(k))), np.sin(free[-1]) ** 2
    if structure.startswith("ar1"):
        return np.outer(sds, sds) * (2 * share - 1) ** lags
    rho = (share * k - 1) / max(k - 1, 1) if structure.startswith("cs") else 0.0
    return np.outer(sds, sds) * np.where(lags, rho, 1)


@dataclass
class Model:
    data: pd.DataFrame
    terms: dict[str, str]  # grouping: its key in TERMS

    def __post_init__(self):
        self.x = self.data[["one", "x"]].to_numpy()
        self.z = {}
        for group, kind in self.terms.items():
            indicators = pd.get_dummies(self.data[group], dtype=float).to_numpy()
            self.z[group] = indicators[:, :, None] * self.data[TERMS[kind][1]].to_numpy()[:, None]  # (n, G, k)

    @property
    def formula(self):
        return "y ~ x + " + " + ".join(TERMS[kind][0].format(group) for group, kind in self.terms.items())

    def matrices(self, free):
        parts = zip(self.terms.items(), free.reshape(len(self.terms), -1), strict=True)
        return {group: covariance(TERMS[kind][2], len(TERMS[kind][1]), own) for (group, kind), own in parts}

    def marginal(self, relative):
        v = np.diag(1 / self.data["w"].to_numpy())
        for group, z in self.z.items():
            v += (z @ relative[group]).reshape(len(z), -1) @ z.reshape(len(z), -1).T
        return v

    def solve(self, relative, reml, y=None):
        """The profiled criterion, beta, sigma^2, the covariance of beta and V^-1 (y - X beta)."""
        x, y = self.x, self.data["y"].to_numpy() if y is None else y
        factor = linalg.cho_factor(self.marginal(relative))
        information = x.T @ linalg.cho_solve(factor, x)
        beta = np.linalg.solve(information, x.T @ linalg.cho_solve(factor, y))
        scores, df = linalg.cho_solve(factor, y - x @ beta), len(y) - reml * x.shape[1]
        variance = (y - x @ beta) @ scores / df
        determinants = 2 * np.log(factor[0].diagonal()).sum() + reml * np.linalg.slogdet(information)[1]
        criterion = determinants + df * (1 + np.log(2 * np.pi * variance))
        return criterion, beta, variance, variance * np.linalg.inv(information), scores

    def effects(self, relative, reml, group):
        """The BLUPs (G, k) and their covariances (G, k, k) given beta."""
        _, _, variance, _, scores = self.solve(relative, reml)
        zg = self.z[group] @ relative[group]
        solved = np.linalg.solve(self.marginal(relative), zg.reshape(len(zg), -1)).reshape(zg.shape)
        return np.einsum("ngk,n->gk", zg, scores), variance * (relative[group] - np.einsum("ngi,ngj->gij", zg, solved))

    def lowest_criterion(self, reml):
        start = np.tile([0.9, 0, 0.7, 0.8, 0.6, 0, 0.1, 0.1, 0.5, 0.9], len(self.terms)) + 0.05
        return optimize.minimize(lambda free: self.solve(self.matrices(free), reml)[0], start).fun


def random_model(seed, layout, kinds, weighted=False, singular=False, n=120, levels=(12, 6)):
    rng = np.random.default_rng(seed)
    g, f = rng.integers(levels[0], size=n), rng.integers(3, size=n)
    home = g * levels[1] // levels[0]
    h = {"crossed": rng.integers(levels[1], size=n), "partly crossed": (home + (rng.random(n) < 0.2)) % levels[1]}
    columns = {"one": 1.0, "x": rng.normal(1, 1, n), "z": rng.normal(size=n), "g": g, "h": h.get(layout, home)}
    columns |= {
        "f": pd.Categorical.from_codes(f, list("abc")),
        **{f"f{level}": 1.0 * (f == level) for level in range(3)},
    }
    data = pd.DataFrame(columns).assign(w=rng.uniform(0.3, 3, n) if weighted else 1.0)
    model = Model(data, dict(zip("g" if layout == "single" else "gh", kinds, strict=False)))
    free = rng.normal(size=10 * len(model.terms))
    if singular:
        free *= rng.random(len(free)) < 0.3
    data["y"] = 2 + data["x"] + np.linalg.cholesky(model.marginal(model.matrices(free))) @ rng.normal(size=n)
    return model
