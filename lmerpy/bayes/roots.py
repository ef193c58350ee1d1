"""Covariance matrices from independent scalars: positive scales, and fractions with beta priors.

Dirichlet shares are stick-breaking fractions. LKJ correlations come from the partial correlations
2f - 1 of a C-vine, which are independent betas too (Lewandowski, Kurowicka and Joe 2009, J. Multivar.
Anal. 100, 1989-2001). Every entry of a root L, where LL' is the covariance, is then a product of powers
of these scalars. So one table of powers states any model's terms, and one compiled function serves them all.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.linalg import helmert

from lmerpy import limits
from lmerpy.arrays import Floats, Ints
from lmerpy.bayes.prior_choice import TermPrior
from lmerpy.bayes.priors import Prior, gamma
from lmerpy.design.design import Design, RandomTerm
from lmerpy.errors import FormulaError, LimitError, listing

PLAIN, COMPLEMENT, CORRELATION = range(3)  # a scalar x enters a product as x, 1 - x or 2x - 1
_STRUCTURES = ("us", "diag", "cs", "ar1")  # those that `Roots` has a prior for


class PowerTable(NamedTuple):
    """The roots' entries as constants times T powers of population parameters."""

    constants: Floats  # (entries,)
    entries: Ints  # (T,)
    scalars: Ints  # (T,): places among the population parameters
    bases: Ints  # (T,)
    powers: Floats  # (T,)

    def __call__(self, population: Floats) -> Floats:
        """(..., entries) from (..., d)."""
        found = np.tile(self.constants, (*population.shape[:-1], 1))
        for entry, scalar, base, power in zip(self.entries, self.scalars, self.bases, self.powers, strict=True):
            x = population[..., scalar]
            found[..., entry] *= (x, 1 - x, 2 * x - 1)[base] ** power
        return found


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
        start = max((taken.stop for taken in own.values()), default=0)
        own[place] = slice(start, start + len(term.columns))
    return [GroupedTerms(name, design.groupings[name].size, own) for name, own in rows.items()]


class Roots:
    """The scalars behind a design's covariances, and the map from them to all factors' roots, end to end."""

    def __init__(self, design: Design, priors: Sequence[TermPrior]) -> None:
        check_structures(design)
        self.factors = factors_of(design)
        self.scale_priors: list[Prior] = []
        self.column_sizes: list[float] = []  # for each scale, the root mean square of the columns that it scales
        self.fraction_priors: list[tuple[float, float]] = []
        self.scale_names: list[str] = []
        self.fraction_names: list[str] = []
        self.scale_groupings: list[str] = []
        self.are_relative: list[bool] = []  # for each scale, whether it multiplies the auxiliary parameter
        self.terms = list(zip(design.terms, priors, strict=False))
        self.ends = np.cumsum([0, *(factor.width**2 for factor in self.factors)])
        entries: dict[int, Product] = {}
        for factor, start in zip(self.factors, self.ends, strict=False):
            for place, rows in factor.rows.items():
                term, prior = self.terms[place]
                sds = self._sds(term, prior)
                added = len(self.scale_priors) - len(self.scale_groupings)
                self.scale_groupings += [factor.grouping] * added
                self.are_relative += [prior.decov is not None] * added
                for (i, j), entry in self._correlation_root(term, prior.regularization).items():
                    entries[start + (rows.start + i) * factor.width + rows.start + j] = sds[i] * entry

        self._entries = entries

    def table(self, first_scale: int, auxiliary: int | None) -> PowerTable:
        """For population parameters that hold the scales from `first_scale` on, and then the fractions."""
        first_fraction = first_scale + len(self.scale_priors)
        layout = {
            "scale": (first_scale, PLAIN),
            "auxiliary": (auxiliary, PLAIN),
            "fraction": (first_fraction, PLAIN),
            "complement": (first_fraction, COMPLEMENT),
            "correlation": (first_fraction, CORRELATION),
        }
        constants = np.zeros(self.ends[-1])
        places = []
        powers = []
        for at, entry in self._entries.items():
            constants[at] = entry.constant
            for (name, place), power in entry.powers.items():
                first, base = layout[name]
                if power and first is not None:
                    places.append((at, first + place, base))
                    powers.append(power)
        entries, scalars, bases = np.array(places, dtype=np.intp).reshape(-1, 3).T
        return PowerTable(constants, entries, scalars, bases, np.array(powers, dtype=float))

    def by_factor(self, entries: Floats) -> list[Floats]:
        """(..., entries) to each factor's (..., width, width)."""
        stretches = zip(self.factors, self.ends, self.ends[1:], strict=False)
        return [entries[..., start:end].reshape(*entries.shape[:-1], f.width, f.width) for f, start, end in stretches]

    def of_terms(self, entries: Floats) -> tuple[Floats, ...]:
        """(S, entries) to each term's root (S, k, k), in the design's order."""
        found = {}
        for factor, root in zip(self.factors, self.by_factor(entries), strict=True):
            for place, rows in factor.rows.items():
                found[place] = root[:, rows, rows].copy()
        return tuple(found[place] for place in sorted(found))

    def scalars(self, roots: Sequence[Floats], unit: Floats) -> Floats:
        """The way back: (S, scales and fractions), from each term's root (S, k, k) and decov's unit (S,)."""
        scales: list[Floats] = []
        fractions: list[Floats] = []
        for place in (place for factor in self.factors for place in factor.rows):
            term, prior = self.terms[place]
            sds = np.linalg.norm(roots[place], axis=2).T  # (k, S)
            if prior.decov is None:
                scales.extend(sds[: len(prior.sds)])
            elif term.bar.homogeneous:
                scales.append(sds[0] / unit)
            elif term.bar.structure == "diag":
                scales.extend(sds / unit)
            else:
                scales.append(np.sqrt(np.mean(sds**2, axis=0)) / unit)
                fractions.extend(sds[i] ** 2 / np.sum(sds[i:] ** 2, axis=0) for i in range(len(sds) - 1))
            fractions.extend(_correlation_fractions(term, roots[place] / sds.T[:, :, None]))
        return np.reshape([*scales, *fractions], (-1, len(unit))).T

    def _scale(self, name: str, prior: Prior, columns: Floats) -> Product:
        self.scale_names.append(name)
        self.scale_priors.append(prior)
        self.column_sizes.append(float(np.sqrt(np.mean(columns**2))) or 1.0)
        return Product(1.0, {("scale", len(self.scale_priors) - 1): 1})

    def _fraction(self, name: str, a: float, b: float) -> list[Product]:
        """f, 1 - f and 2f - 1, for a new f ~ Beta(a, b)."""
        self.fraction_names.append(name)
        self.fraction_priors.append((a, b))
        return [
            Product(1.0, {(base, len(self.fraction_priors) - 1): 1})
            for base in ("fraction", "complement", "correlation")
        ]

    def _sds(self, term: RandomTerm, prior: TermPrior) -> list[Product]:
        k = len(term.columns)
        decov = prior.decov
        if decov is None:
            if len(prior.sds) < k:
                return [self._scale(f"sd_*|{term.name}", prior.sds[0].used, term.columns)] * k
            named = zip(term.names, prior.sds, term.columns, strict=True)
            return [self._scale(f"sd_{name}|{term.name}", sd.used, column) for name, sd, column in named]

        tau_prior = gamma(decov.shape, 1 / decov.scale)
        unit = Product(1.0, {("auxiliary", 0): 1})
        if term.bar.structure == "diag" and not term.bar.homogeneous:  # the same model as ||, so the same prior
            columns = zip(term.names, term.columns, strict=True)
            return [self._scale(f"tau_{name}|{term.name}", tau_prior, column) * unit for name, column in columns]
        typical_sd = self._scale(f"tau|{term.name}", tau_prior, term.columns) * unit
        if term.bar.homogeneous:
            return [typical_sd] * k
        left = typical_sd**2 * k  # of the trace
        variances = []
        for name, later in zip(term.names, range(k - 1, 0, -1), strict=False):
            shapes = (decov.concentration, later * decov.concentration)
            share, rest, _ = self._fraction(f"share_{name}|{term.name}", *shapes)
            variances.append(left * share)
            left *= rest
        return [variance**0.5 for variance in (*variances, left)]

    def _correlation_root(self, term: RandomTerm, regularization: float) -> dict[tuple[int, int], Product]:
        k = len(term.columns)
        structure = term.bar.structure
        if structure == "diag" or k == 1:
            return {(i, i): Product() for i in range(k)}
        if structure == "us":
            return self._vine(term, regularization)
        fraction, rest, rho = self._fraction(f"fraction|{term.name}", regularization, regularization)
        if structure == "ar1":
            innovation = (fraction * rest * 4) ** 0.5
            return {(i, j): rho ** (i - j) * (innovation if j else 1) for i in range(k) for j in range(i + 1)}
        assert structure == "cs"
        # Compound symmetry has one eigenvalue along the mean and another across it; f is the first's share.
        lengths = [(fraction * k) ** 0.5, *[(rest * (k / (k - 1))) ** 0.5] * (k - 1)]
        return {at: lengths[at[1]] * float(entry) for at, entry in np.ndenumerate(helmert(k, full=True).T)}

    def _vine(self, term: RandomTerm, regularization: float) -> dict[tuple[int, int], Product]:
        k = len(term.columns)
        root = {}
        for i in range(k):
            left = Product()  # the length of what the row still lacks of a unit vector
            for j in range(i):
                shape = regularization + (k - 2 - j) / 2
                name = f"fraction_{term.names[i]}.{term.names[j]}|{term.name}"
                fraction, rest, partial = self._fraction(name, shape, shape)
                root[i, j] = left * partial
                left *= (fraction * rest * 4) ** 0.5
            root[i, i] = left
        return root


def _correlation_fractions(term: RandomTerm, root: Floats) -> list[Floats]:
    """The fractions (S,) from which `Roots` makes the root (S, k, k) of a term's correlations."""
    k = len(term.columns)
    if term.bar.structure == "diag" or k == 1:
        return []
    if term.bar.structure == "ar1":
        return [(1 + root[:, 1, 0]) / 2]
    if term.bar.structure == "cs":
        return [root[:, 0, 0] ** 2]
    return [(1 + root[:, i, j] / np.linalg.norm(root[:, i, j:], axis=1)) / 2 for i in range(k) for j in range(i)]


def check_structures(design: Design) -> None:
    """Refuse the terms whose roots are no products of powers, as that of ar1() is not across a gap."""
    for term in design.terms:
        if term.bar.structure not in _STRUCTURES:
            raise FormulaError(f"A Bayesian fit has no prior for {term.text}. Use lmer() or glmer().")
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
