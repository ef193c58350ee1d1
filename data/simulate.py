"""Write the simulated data sets and their lines of catalogue.json. From the checkout: python data/simulate.py

Each has the design and the columns of a study from a teaching document. No row of any real data is used.
README.md says which values are published and which are chosen here.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

FOLDER = Path(__file__).parent


def people(rng: np.random.Generator, count: int, means: list[float], sds: list[float]) -> np.ndarray:
    """(effects, count): independent normal values, rescaled so that even a small sample has these means and SDs."""
    z = rng.standard_normal((count, len(means)))
    return (means + sds * (z - z.mean(axis=0)) / z.std(axis=0, ddof=1)).T


def bisection(rng: np.random.Generator) -> pd.DataFrame:
    """Was the right-hand target farther out (`rr`), at an offset `dx`, under two degrees of blur (`cond`)?"""
    rows, observers = 4593, 13
    who, blurred = np.arange(rows) * observers // rows, rng.integers(2, size=rows)
    dx = rng.choice([-1, 1], rows) * rng.choice([0.1, 0.3, 0.5, 0.8, 1.2, 1.8, 2.7, 4.0], rows)
    effects = people(rng, observers, [-0.577, 0.430, 1.661, -0.946], [1.152, 0.689, 0.705, 0.440])[:, who]
    eta = effects[0] + effects[1] * blurred + (effects[2] + effects[3] * blurred) * dx
    lapse = rng.beta(1.233, 9.303, observers)[who]
    right = rng.binomial(1, (1 - lapse) * ndtr(eta) + lapse / 2)
    return pd.DataFrame({"id": who + 1, "dx": dx, "rr": right, "acc": (right == (dx > 0)) * 1, "cond": blurred + 1})


def cueing(rng: np.random.Generator) -> pd.DataFrame:
    """The reported direction `resp` of motion towards `alpha_deg`, cued before (1) or after (2), and its error."""
    rows, observers = 4608, 8
    who = np.arange(rows) * observers // rows
    after = rng.permuted(np.tile([0, 1], (observers, rows // observers // 2)), axis=1).ravel()
    alpha, location, sign = 10 * rng.integers(36, size=rows), rng.integers(1, 5, rows), rng.choice([-1, 1], rows)
    means, sds = [0.5, 0.08, 2.0, -0.48, -4.0, 0.5], [0.15, 0.06, 0.25, 0.12, 0.5, 0.3]
    effects = people(rng, observers, means, sds)[:, who]
    bias, log_kappa, logit_guess = effects[::2] + effects[1::2] * after
    error = rng.vonmises(bias, np.exp(log_kappa) * (rng.random(rows) >= expit(logit_guess)))  # uniform at kappa = 0
    resp = np.angle(np.exp(1j * (np.radians(alpha) + sign * error))).round(2)
    rerr = sign * np.angle(np.exp(1j * (resp - np.radians(alpha))))
    names = pd.Categorical([f"sj{each + 1:02}" for each in who])
    columns = {"id": names, "cue": after + 1, "alpha_deg": alpha, "location": location, "dir": sign}
    return pd.DataFrame(columns | {"resp": resp, "rerr": rerr.round(5)})


def sternberg(rng: np.random.Generator) -> pd.DataFrame:
    """Milliseconds to say whether a digit was (`Condition` 1) or was not (0) in a memorised set."""
    count = 113
    levels = {"Participant": range(count), "MemorySetSize": [1, 3, 5], "Condition": [0, 1], "trial": range(1, 11)}
    data = pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)
    effects = people(rng, count, [755.42, 34.60, -63.21, 21.03], [210.42, 16.01, 65.26, 9.86])[:, data.Participant]
    mean = (
        effects[0] + effects[1] * data.MemorySetSize + (effects[2] + effects[3] * data.MemorySetSize) * data.Condition
    )
    names = pd.Categorical.from_codes(data.Participant, [str(each + 1) for each in range(count)])
    data = data.assign(Participant=names, RT=rng.normal(mean, 240.11).round(1))
    return data[["trial", "MemorySetSize", "Condition", "Participant", "RT"]]


STUDIES = {
    bisection: ("Simulated judgements of position under two degrees of blur", "Lisi (2018)"),
    cueing: ("Simulated errors in reports of direction, cued before or after", "Lisi (2018)"),
    sternberg: ("Simulated reaction times in a search of memory", "Francis (2016)"),
}

if __name__ == "__main__":
    catalogue = json.loads((FOLDER / "catalogue.json").read_text(encoding="utf-8"))
    for study, (title, author) in STUDIES.items():
        name, frame = f"{study.__name__}_simulated", study(np.random.default_rng(1))
        frame.to_csv(FOLDER / f"{name}.csv.gz", index=False, compression={"method": "gzip", "mtime": 0})
        catalogue[name] = {
            "title": title,
            "source": f"simulated after {author}",
            "rows": len(frame),
            "file": f"{name}.csv.gz",
            "factors": {
                column: {"levels": list(frame[column].cat.categories), "ordered": False}
                for column in frame.select_dtypes("category")
            },
        }
    lines = [f'"{name}":{json.dumps(entry, separators=(",", ":"))}' for name, entry in catalogue.items()]
    (FOLDER / "catalogue.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
