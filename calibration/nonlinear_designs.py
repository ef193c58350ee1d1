"""Fit `nlmer` to random designs: does it end at an optimum, and do its intervals cover the truth?

    python calibration/nonlinear_designs.py --designs 500 --replicates 2000

The curves are the four self-starting ones and two written as arithmetic, whose starts are off by up to a half.
Responses and covariates come in units from 0.001 to 1000.
"""

import argparse
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

import lmerpy as lp
from lmerpy.arrays import Floats


@dataclass(frozen=True)
class Curve:
    text: str
    function: Callable[..., Floats]
    truth: Callable[[float, float], dict[str, tuple[float, float]]]  # from the units of x and y: means and largest SDs
    needs_start: bool = False


def first_order(x: Floats, lKe: Floats, lKa: Floats, lCl: Floats) -> Floats:
    return np.exp(lKe + lKa - lCl) * (np.exp(-np.exp(lKe) * x) - np.exp(-np.exp(lKa) * x)) / (np.exp(lKa) - np.exp(lKe))


CURVES = [
    Curve(
        "SSlogis(x, Asym, xmid, scal)",
        lambda x, Asym, xmid, scal: Asym * expit((x - xmid) / scal),
        lambda x, y: {"Asym": (y, 0.25 * y), "xmid": (0.4 * x, 0.08 * x), "scal": (0.1 * x, 0.015 * x)},
    ),
    Curve(
        "SSasymp(x, Asym, R0, lrc)",
        lambda x, Asym, R0, lrc: Asym + (R0 - Asym) * np.exp(-np.exp(lrc) * x),
        lambda x, y: {"Asym": (0.3 * y, 0.1 * y), "R0": (1.3 * y, 0.2 * y), "lrc": (np.log(4 / x), 0.4)},
    ),
    Curve(
        "SSmicmen(x, Vm, K)",
        lambda x, Vm, K: Vm * x / (K + x),
        lambda x, y: {"Vm": (y, 0.25 * y), "K": (0.15 * x, 0.03 * x)},
    ),
    Curve(
        "SSfol(dose, x, lKe, lKa, lCl)",
        first_order,
        lambda x, y: {"lKe": (np.log(2.5 / x), 0.25), "lKa": (np.log(25 / x), 0.5), "lCl": (np.log(2 / (x * y)), 0.3)},
    ),
    Curve(
        "Emax / (1 + (exp(lEC) / x)^hill)",
        lambda x, Emax, lEC, hill: Emax * x**hill / (np.exp(lEC) ** hill + x**hill),
        lambda x, y: {"Emax": (y, 0.2 * y), "lEC": (np.log(0.2 * x), 0.4), "hill": (2, 0.3)},
        needs_start=True,
    ),
    Curve(
        "top * exp(-shift * exp(-rate * x))",
        lambda x, top, shift, rate: top * np.exp(-shift * np.exp(-rate * x)),
        lambda x, y: {"top": (y, 0.2 * y), "shift": (4, 0.6), "rate": (6 / x, 0.9 / x)},
        needs_start=True,
    ),
]


def simulated(seed: int, groups: int | None) -> tuple[str, pd.DataFrame, dict[str, float] | None, dict[str, float]]:
    """A formula, its data, any start, and the true coefficients."""
    rng = np.random.default_rng(seed)
    curve = CURVES[seed % len(CURVES)]
    x_unit, y_unit = 10 ** rng.uniform(-3, 3, 2)
    truth = curve.truth(x_unit, y_unit)
    groups = groups or int(rng.choice([5, 12, 30, 80]))
    rows = int(rng.integers(6, 14))
    g = np.arange(groups).repeat(rows)
    x = x_unit * np.tile(np.linspace(0, 1, rows) ** 1.5, groups)
    treated = g % 2
    varying = [name for name in truth if rng.random() < 0.6] or [next(iter(truth))]
    values = {}
    for name, (mean, sd) in truth.items():
        effects = sd * rng.uniform(0.1, 1) * rng.normal(size=groups)
        values[name] = mean + effects[g] * (name in varying)
    moved = str(rng.choice(list(truth)))
    values[moved] = values[moved] + truth[moved][1] * treated
    y = curve.function(x, **values) + y_unit * 10 ** rng.uniform(-2.5, -1) * rng.normal(size=len(g))
    formula = f"y ~ {curve.text} ~ {moved}:treated + ({' + '.join(varying)} {rng.choice(['|', '||'])} g)"
    start = {
        name: mean + rng.uniform(-0.5, 0.5) * (1 if name.startswith("l") else mean) for name, (mean, _) in truth.items()
    }
    coefficients = {name: mean for name, (mean, _) in truth.items()} | {f"{moved}:treated": truth[moved][1]}
    data = pd.DataFrame({"y": y, "x": x, "g": g, "treated": treated, "dose": 1.0})
    return formula, data, start if curve.needs_start else None, coefficients


def ending(seed: int, groups: int | None) -> tuple[str, list[bool]]:
    """How the fit ends, and whether each coefficient's 95% Wald interval covers the truth."""
    formula, data, start, truth = simulated(seed, groups)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            fit = lp.nlmer(formula, data, start, control={"check_conv_singular": "ignore"})
        except lp.LmerpyError as error:
            return f"error: {str(error)[-60:]}", []
    if caught:
        return f"warning: {str(caught[0].message)[:60]}", []
    table = lp.summary(fit).coefficients
    distances = (table["Estimate"] - pd.Series(truth)).abs() / table["Std. Error"]
    kind = "a singular optimum" if lp.isSingular(fit) else "an optimum"
    if "expected information" in repr(fit):
        kind += ", with the expected information"
    return kind, (distances < ndtri(0.975)).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", type=int, default=500, help="with 5 to 80 groups")
    parser.add_argument("--replicates", type=int, default=2000, help="with 50 groups")
    arguments = parser.parse_args()
    for title, seeds, groups in (
        ("Designs", range(arguments.designs), None),
        ("Replicates", range(10**6, 10**6 + arguments.replicates), 50),
    ):
        endings = {seed: ending(seed, groups) for seed in seeds}
        covered = [flag for _, flags in endings.values() for flag in flags]
        print(f"{title}: {sum(covered) / max(len(covered), 1):.1%} of {len(covered):,} intervals cover the truth")
        for kind, count in Counter(kind for kind, _ in endings.values()).most_common():
            first = [seed for seed, (own, _) in endings.items() if own == kind][:8]
            print(f"{count:6}  {kind}  (seeds {first})")


if __name__ == "__main__":
    main()
