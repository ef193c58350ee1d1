"""Covariance matrices from independent scalars: positive scales, and fractions with beta priors.

Dirichlet shares are stick-breaking fractions. LKJ correlations come from the partial correlations
2f - 1 of a C-vine, which are independent betas too (Lewandowski, Kurowicka and Joe 2009, J. Multivar.
Anal. 100, 1989-2001). Every entry of a root L, where LL' is the covariance, is then a product of powers
of these scalars. So one table of powers states any model's terms, and one compiled graph serves them all.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.linalg import helmert

from lmerpy import limits
from lmerpy.arrays import Floats
from lmerpy.bayes.prior_choice import TermPrior
from lmerpy.bayes.priors import Prior, gamma
from lmerpy.design.design import Design, RandomTerm
from lmerpy.errors import FormulaError, LimitError, listing

_BASES = ("scale", "auxiliary", "fraction", "complement", "correlation")  # the last three: f, 1 - f and 2f - 1


@dataclass(frozen=True)
class Product:
    """A constant times powers of scalars, each known by its base and its place."""

    constant: float = 1.0
    powers: dict[tuple[str, int], float] = field(default_factory=dict)

    def __mul__(self, other: "Product | float") -> "Product":
        other = other if isinstance(other, Product) else Product(other)
        powers = Counter(self.powers)
        powers.update(other.powers)
        return Product(self.constant * other.constant, dict(powers))

    def __pow__(self, exponent: float) -> "Product":
        return Product(self.constant**exponent, {base: power * exponent for base, power in self.powers.items()})


@dataclass(frozen=True, eq=False)
class GroupedTerms:
    """A grouping's terms side by side. Its root is block diagonal, with a block for each term."""

    grouping: str
    levels: int
    rows: dict[int, slice]  # by the term's place in the design

    @property
    def width(self) -> int:
        return max(rows.stop for rows in self.rows.values())

    def columns(self, design: Design) -> Floats:
        """(width, n)."""
        return np.vstack([design.terms[place].columns for place in self.rows])


def factors_of(design: Design) -> list[GroupedTerms]:
    rows: dict[str, dict[int, slice]] = {name: {} for name in design.groupings}
    for place, term in enumerate(design.terms):
        own = rows[term.grouping.name]
        start = max((each.stop for each in own.values()), default=0)
        own[place] = slice(start, start + len(term.columns))
    return [GroupedTerms(name, design.groupings[name].size, own) for name, own in rows.items()]


class Roots:
    """The scalars behind a design's covariances, and the map from them to all factors' roots, end to end."""

    def __init__(self, design: Design, priors: Sequence[TermPrior]) -> None:
        self.factors = factors_of(design)
        self.scale_priors: list[Prior] = []
        self.column_sizes: list[float] = []  # for each scale, the root mean square of the columns that it scales
        self.fraction_priors: list[tuple[float, float]] = []
        self.ends = np.cumsum([0, *(factor.width**2 for factor in self.factors)])
        entries: dict[int, Product] = {}
        for factor, start in zip(self.factors, self.ends, strict=False):
            for place, rows in factor.rows.items():
                term, prior = design.terms[place], priors[place]
                sds = self._sds(term, prior)
                for (i, j), entry in self._correlation_root(term, prior.regularization).items():
                    entries[start + (rows.start + i) * factor.width + rows.start + j] = sds[i] * entry

        sizes = (len(self.scale_priors), 1, *[len(self.fraction_priors)] * 3)
        self.constants = np.zeros(self.ends[-1])
        self.powers = {base: np.zeros((size, self.ends[-1])) for base, size in zip(_BASES, sizes, strict=True)}
        for at, entry in entries.items():
            self.constants[at] = entry.constant
            for (base, place), power in entry.powers.items():
                self.powers[base][place, at] = power

    def __call__(self, scales: Any, fractions: Any, auxiliary: Any, xp: Any = np, data: Callable = np.asarray) -> Any:
        """(..., entries) from (..., scales), (..., fractions) and (..., 1) or None, in NumPy or in PyTensor."""
        logs = xp.log(scales) @ data(self.powers["scale"])
        if auxiliary is not None:
            logs += xp.log(auxiliary) * data(self.powers["auxiliary"][0])
        if not self.fraction_priors:
            return data(self.constants) * xp.exp(logs)
        logs += xp.log(fractions) @ data(self.powers["fraction"])
        logs += xp.log1p(-fractions) @ data(self.powers["complement"])
        # A correlation has a sign, and so no logarithm; but no entry involves more than one.
        degrees = self.powers["correlation"]
        signed = (1 - 2 * ((1 - fractions) @ data(np.sign(degrees)))) ** data(np.maximum(degrees.sum(axis=0), 1))
        return data(self.constants) * xp.exp(logs) * signed

    def by_factor(self, entries: Floats) -> list[Floats]:
        """(..., entries) to each factor's (..., width, width)."""
        parts = np.split(entries, self.ends[1:-1], axis=-1)
        return [part.reshape(*part.shape[:-1], f.width, f.width) for f, part in zip(self.factors, parts, strict=False)]

    def _scale(self, prior: Prior, columns: Floats) -> Product:
        self.scale_priors.append(prior)
        self.column_sizes.append(float(np.sqrt(np.mean(columns**2))) or 1.0)
        return Product(1.0, {("scale", len(self.scale_priors) - 1): 1})

    def _fraction(self, a: float, b: float) -> list[Product]:
        """f, 1 - f and 2f - 1, for a new f ~ Beta(a, b)."""
        self.fraction_priors.append((a, b))
        return [Product(1.0, {(base, len(self.fraction_priors) - 1): 1}) for base in _BASES[2:]]

    def _sds(self, term: RandomTerm, prior: TermPrior) -> list[Product]:
        k, decov = len(term.columns), prior.decov
        if decov is None:
            if len(prior.sds) < k:
                return [self._scale(prior.sds[0].used, term.columns)] * k
            return [self._scale(sd.used, column) for sd, column in zip(prior.sds, term.columns, strict=True)]
        tau, auxiliary = gamma(decov.shape, 1 / decov.scale), Product(1.0, {("auxiliary", 0): 1})
        if term.bar.homogeneous:
            return [self._scale(tau, term.columns) * auxiliary] * k
        if term.bar.structure == "diag":  # the same model as ||, so the same prior
            return [self._scale(tau, column) * auxiliary for column in term.columns]
        left, variances = (self._scale(tau, term.columns) * auxiliary) ** 2 * k, []
        for later in range(k - 1, 0, -1):
            share, rest, _ = self._fraction(decov.concentration, later * decov.concentration)
            variances.append(left * share)
            left *= rest
        return [variance**0.5 for variance in (*variances, left)]

    def _correlation_root(self, term: RandomTerm, regularization: float) -> dict[tuple[int, int], Product]:
        k, structure = len(term.columns), term.bar.structure
        if structure == "diag" or k == 1:
            return {(i, i): Product() for i in range(k)}
        if structure == "us":
            return self._vine(k, regularization)
        fraction, rest, rho = self._fraction(regularization, regularization)
        if structure == "ar1":
            innovation = (fraction * rest * 4) ** 0.5
            return {(i, j): rho ** (i - j) * (innovation if j else 1) for i in range(k) for j in range(i + 1)}
        # Compound symmetry has one eigenvalue along the mean and another across it; f is the first's share.
        lengths = [(fraction * k) ** 0.5, *[(rest * (k / (k - 1))) ** 0.5] * (k - 1)]
        return {at: lengths[at[1]] * float(entry) for at, entry in np.ndenumerate(helmert(k, full=True).T)}

    def _vine(self, k: int, regularization: float) -> dict[tuple[int, int], Product]:
        root = {}
        for i in range(k):
            left = Product()  # the length of what the row still lacks of a unit vector
            for j in range(i):
                shape = regularization + (k - 2 - j) / 2
                fraction, rest, partial = self._fraction(shape, shape)
                root[i, j] = left * partial
                left *= (fraction * rest * 4) ** 0.5
            root[i, i] = left
        return root


def check_times(design: Design) -> None:
    """Across a gap, the root of ar1() is no product of powers."""
    for term in design.terms:
        if term.steps is not None:
            raise FormulaError(
                f"A Bayesian fit takes ar1() only with equally spaced times in their order, and {term.text} has the "
                f"times {listing(term.times or (), 12)}. Use lmer() or glmer(), or an unstructured term."
            )


def check_size(design: Design) -> None:
    entries = sum(factor.width**2 for factor in factors_of(design))
    widths = [(len(term.columns), term.bar.structure) for term in design.terms]
    scalars = sum(k * (k + 1) // 2 if structure == "us" else k + 1 for k, structure in widths)
    if entries * scalars > limits.ROOT_POWERS:
        widest = max(design.terms, key=lambda term: len(term.columns))
        raise LimitError(
            f"{widest.text} has {len(widest.columns):,} effects for each group, too many to sample their "
            "covariance matrix. For a factor f with many levels, use (1 | g/f)."
        )
