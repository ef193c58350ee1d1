"""What a search for the best parameters gives."""

from dataclasses import dataclass

import numpy as np

from lmerpy.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Estimates:
    """The estimates for a batch of B responses. All but `params` are on the user's scale."""

    params: Floats  # (B, P): the optimiser's, in the conditioned basis
    beta: Floats  # (B, p)
    roots: tuple[Floats, ...]  # for each term (B, k, k): R, where RR' is the covariance of its effects
    sigma: Floats  # (B,): as it is reported; 1 for a family that has none
    scalars: Floats  # (B, m): the further parameters of the family, such as sigma or a shape
    criterion: Floats  # (B,): -2 times the (restricted) log-likelihood
    converged: Bools  # (B,)

    def __getitem__(self, members: Ints | slice) -> "Estimates":
        arrays = {name: part[members] for name, part in vars(self).items() if name != "roots"}
        return Estimates(roots=tuple(root[members] for root in self.roots), **arrays)

    @property
    def covariances(self) -> list[Floats]:
        return [root @ root.mT for root in self.roots]


def stated_estimates(
    params: Floats, beta: Floats, roots: tuple[Floats, ...], sigma: Floats, scalars: Floats
) -> Estimates:
    """A batch of one, for parameters that were given and so have no criterion."""
    return Estimates(params, beta, roots, sigma, scalars, np.array([np.nan]), np.array([True]))
