"""Decide who reached the optimum: a fast wrong answer wins nothing."""

import math

from benchmarks.measure import Result


def _agree(a: float, b: float, are_estimates: bool) -> bool:
    # Optimisers stop on relative change, so a million rows need more room than a hundred.
    return math.isclose(a, b, rel_tol=1e-5 if are_estimates else 1e-7, abs_tol=0.01)


def misses(results: dict[str, Result], are_estimates: bool) -> dict[str, float]:
    """How far off each package is that missed the agreed criterion.

    That is the lowest value two packages share: lme4 can stop short too, and a lone low value may be
    another quantity altogether. Where no two agree it is lme4's, or without lme4 the lowest.
    """
    criteria = {name: result.criterion for name, result in results.items() if result.status == "ok"}
    values = [value for value in criteria.values() if math.isfinite(value)]
    shared = [a for a in values if sum(_agree(a, b, are_estimates) for b in values) > 1]
    agreed = min(shared) if shared else criteria.get("lme4", min(values, default=math.nan))
    return {name: value - agreed for name, value in criteria.items() if not _agree(value, agreed, are_estimates)}
