"""Use an installed lmerpy as a newcomer would: the README's example, then a Bayesian fit."""

import re
from pathlib import Path

import lmerpy

checkout = Path(__file__).resolve().parent.parent
assert not Path(lmerpy.__file__).is_relative_to(checkout), "this is the checkout, not an installed copy"
exec("\n".join(re.findall(r"```python\n(.*?)```", (checkout / "README.md").read_text("utf-8"), re.DOTALL)), {})
for name, rows in lmerpy.list_datasets()["rows"].items():
    assert len(lmerpy.load_dataset(name)) == rows
fit = lmerpy.stan_lmer("Reaction ~ Days + (1 | Subject)", lmerpy.load_dataset("sleepstudy"), seed=1)
assert 10 < fit.fixef()["Days"] < 11
print(fit.summary(), fit.loo())
