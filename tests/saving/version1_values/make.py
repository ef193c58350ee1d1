"""Fits to data that release 0.1.0 read otherwise. Run with that release, it writes the files that are not here yet."""

import json
import warnings
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd

import lmerpy as lp

rng = np.random.default_rng(0)
group = np.repeat(np.arange(12), 10)
long_ids = 20240101000000001 + group
data = pd.DataFrame(
    {
        "g": group,
        "y": (rng.normal(size=12)[group] + rng.normal(size=120)).astype("float32"),
        "x": pd.array(rng.normal(size=120), "Float32"),
        "w": rng.uniform(0.5, 2, 120).astype("float16"),
        "dose": np.resize([0.1, 0.2, 0.3], 120).astype("float32"),
        "level": pd.Categorical(rng.choice([0.1, 0.7], 120).astype("float32")),
        "gdp": rng.integers(1, 8, 120) * 10**12,
        "people": rng.integers(1, 12, 120) * 10**7,
        "f": rng.choice(["a", "b", "c"], 120),
        "id": long_ids,
        "nullable_id": pd.array(20240101000000001 + np.arange(120) % 4, "Int64"),
        "amount": [Decimal(int(count) * 10**16) for count in rng.integers(1, 9, 120)],
        "version": [f"1.{number + 1}" for number in group],
        "age": pd.Categorical(np.resize(np.arange(20.0, 66, 2) ** 1.5, 120)),
    }
)
MODELS = {
    "single": lambda: lp.lmer("y ~ x + factor(dose) + level + (1 | g)", data, weights="w", subset="g != 3"),
    "single_compared": lambda: lp.lmer("y ~ I(dose > 0.2) + (1 | g)", data),
    "single_function": lambda: lp.lmer("y ~ narrow(x) + (1 | g)", data, functions={"narrow": np.float32}),
    "products": lambda: lp.lmer("y ~ gdp * people + gdp:people:f + (1 | g) + (0 + gdp:people | g)", data),
    "long_ids": lambda: lp.lmer("y ~ I(id == 20240101000000000) + (1 | id)", data),
    "long_members": lambda: lp.lmer("y ~ I(id %in% c(20240101000000000, 5)) + I(id %% 8) + (1 | id)", data),
    "long_subset": lambda: lp.lmer("y ~ x + (1 | id)", data, subset="id != 20240101000000008"),
    "long_nullable": lambda: lp.lmer("y ~ nullable_id + amount + (1 | g)", data),
    "text_ids": lambda: lp.lmer("y ~ I(version == '1.20') + I(version %in% c('1.30', '1.4')) + (1 | g)", data),
    "categorical": lambda: lp.lmer("y ~ age + (1 | g)", data),
    "categorical_codes": lambda: lp.lmer("y ~ as.numeric(age) + (1 | g)", data),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", lp.LmerpyWarning)
    for name, make in MODELS.items():
        path = Path(__file__).parent / f"{name}.lmerpy"
        if not path.exists():
            fit = make()
            lp.save(fit, path)
            figures = {
                "fixef": lp.fixef(fit).to_dict(),
                "fitted": lp.fitted(fit).tolist()[::7],
                "X": lp.model_matrix(fit).to_numpy()[::17].tolist(),
                "logLik": float(lp.logLik(fit)),
            }
            path.with_suffix(".json").write_text(json.dumps(figures) + "\n")
