"""mixedlm-rs's task."""

from functools import partial

from mixedlm_rs import mixedlm  # type: ignore[import-not-found]

from benchmarks.runners.one_group import lmer, split_formula
from benchmarks.runners.timing import main

if __name__ == "__main__":
    main("mixedlm-rs", {"lmer": partial(lmer, mixedlm)}, split_formula)
