"""An outcome's mean over the population of groups, by Gauss-Hermite quadrature over its normal linear predictors."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from lmerpy import limits
from lmerpy.arrays import Floats
from lmerpy.design.design import Design
from lmerpy.design.predictors import is_rate
from lmerpy.errors import ArgumentError
from lmerpy.inference.outcomes import Outcome

_ORDERS = (2, 3, 5, 8, 12, 18, 27, 40, 60, 90, 135, 200, 300, 450)  # nodes for each predictor, tried in turn
_FARTHEST = 13.0  # in SDs; nodes beyond it add nothing
_OFF_CENTRE = 0.7  # in SDs: where the outcome is probed
_ROUNDING = 1e-12
_NUMBERS_PER_CHUNK = 100_000


def predictor_covariances(design: Design, effects: Mapping[int, Floats], roots: Sequence[Floats]) -> Floats:
    """(K, K, S, n): of the predictors over new groups, from each term's columns (k, n) and roots (S, k, k)."""
    count = len(design.predictors)
    covariances = np.zeros((count, count, len(roots[0]), effects[0].shape[1]))
    for place, term in enumerate(design.terms):
        if is_rate(term):
            continue
        fed = term.predictors
        loadings = {k: roots[place][:, fed == k].mT @ effects[place][fed == k] for k in np.unique(fed).tolist()}
        for j, k in itertools.product(loadings, repeat=2):
            covariances[j, k] += np.einsum("sin,sin->sn", loadings[j], loadings[k])
    return covariances


def _cholesky(covariances: Floats) -> Floats:
    """The lower factors (A, A, ...) of matrices (A, A, ...) that may be singular."""
    rest = covariances.copy()
    factor = np.zeros_like(rest)
    for j in range(len(rest)):
        is_positive = rest[j, j] > _ROUNDING * covariances[j, j]
        factor[j:, j] = rest[j:, j] / np.sqrt(np.where(is_positive, rest[j, j], np.inf))
        rest -= factor[:, None, j] * factor[None, :, j]
    return factor


@dataclass(frozen=True, eq=False)
class Quadrature:
    """A rule for the A predictors that both vary among groups and matter to the outcome."""

    outcome: Outcome
    active: list[int]
    nodes: Floats  # (N, A): standard normal
    weights: Floats  # (N,)

    @classmethod
    def of_order(cls, outcome: Outcome, active: list[int], order: int) -> "Quadrature":
        points, weights = special.roots_hermitenorm(order)
        places = np.indices([order] * len(active)).reshape(len(active), -1).T
        is_near = np.linalg.norm(points[places], axis=1) <= _FARTHEST
        products = weights[places[is_near]].prod(axis=1)
        return cls(outcome, active, points[places[is_near]], products / products.sum())

    @classmethod
    def accurate(
        cls, outcome: Outcome, inputs: Sequence[Floats], covariances: Floats, tolerance: float
    ) -> "Quadrature | None":
        """The first rule that agrees with the one before, on a sample of rows. None if no predictor is active."""
        at_centre = outcome.function(inputs)
        shifted = list(inputs)  # off any point of symmetry, where every rule is exact
        active = []
        for k in range(len(covariances)):
            moved = inputs[k] + _OFF_CENTRE * np.sqrt(covariances[k, k])
            if not np.array_equal(outcome.function([*inputs[:k], moved, *inputs[k + 1 :]]), at_centre):
                active.append(k)
                shifted[k] = moved
        if not active:
            return None
        previous = np.full(at_centre.shape, np.nan)
        for order in _ORDERS:
            if order ** len(active) > limits.INTEGRATION_NODES:
                break
            rule = cls.of_order(outcome, active, order)
            reached = rule.mean(shifted, covariances)
            if np.all(np.abs(reached - previous) <= tolerance * (np.abs(reached) + np.abs(reached).mean())):
                return rule
            previous = reached
        raise ArgumentError(
            "The mean over the population of groups cannot be computed. Under a link such as the inverse it does not "
            "exist, and otherwise the groups differ too widely. Leave out re_form for the groups as fitted."
        )

    def mean(self, inputs: Sequence[Floats], covariances: Floats) -> Floats:
        """(L, S, n), from the T inputs (S, n) at effects of zero and the predictors' covariances (K, K, S, n)."""
        factor = _cholesky(covariances[np.ix_(self.active, self.active)])
        step = max(_NUMBERS_PER_CHUNK // inputs[0].size, 1)
        total = np.zeros((self.outcome.size, *inputs[0].shape))
        for start in range(0, len(self.nodes), step):
            nodes = self.nodes[start : start + step]
            moved = [np.broadcast_to(own, (len(nodes), *own.shape)) for own in inputs]
            for k, loadings in zip(self.active, factor, strict=True):
                moved[k] = inputs[k] + np.einsum("za,asn->zsn", nodes, loadings)
            total += np.einsum("z,lzsn->lsn", self.weights[start : start + step], self.outcome.function(moved))
        return total


def check_linear_in_rates(design: Design, outcome: Outcome, inputs: Sequence[Floats]) -> None:
    """A rate from a beta distribution is held at its mean, which integrates it out only if the outcome is linear."""
    for term in filter(is_rate, design.terms):
        k = int(term.predictors[0])
        rates = [np.full_like(inputs[k], special.logit(rate)) for rate in (0.1, 0.4, 0.7)]
        low, middle, high = (outcome.function([*inputs[:k], rate, *inputs[k + 1 :]]) for rate in rates)
        if not np.allclose(low + high, 2 * middle, rtol=1e-9, atol=0):
            raise ArgumentError(
                f"The outcome is not linear in the rates of {term.text}, so they cannot be integrated out. "
                "Average the draws of posterior_epred(fit, redraw=True) instead."
            )
