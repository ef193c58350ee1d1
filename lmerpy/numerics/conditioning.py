"""A change of basis after which units and origins cannot matter, and the way back from it.

X becomes orthogonal with unit mean squares. A term's columns are treated as far as its structure
allows: whitened if unstructured, rescaled one by one if diagonal, else rescaled together. Columns
of different linear predictors are never mixed.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from lmerpy.arrays import Floats, Ints, held_once, inner
from lmerpy.numerics.covariances import Covariances
from lmerpy.numerics.structures import Structure
from lmerpy.numerics.z_matrix import FactorColumns, ZMatrix, runs_of

_ALIASED = 1e-7  # R's tolerance for the share of a column that earlier ones leave unexplained
_CACHED_NUMBERS = 2_000_000
_LARGEST_BATCH = 500
_CLEARLY_INDEPENDENT = 1e-6  # the share of a column's sum of squares that earlier ones leave
_ZERO_VARIANCE = 1e-14  # relative to a term's largest; anything less is the rounding of a zero


@dataclass(frozen=True, eq=False)
class TermColumns:
    factor: int
    codes: Ints
    levels: int
    columns: Floats  # (k, n)
    structure: Structure
    predictors: Ints  # (k,): the one that each column feeds


def triangular_factor(columns: Floats) -> tuple[Ints, Floats]:
    """The columns (p, n) that earlier ones do not explain, and R (kept, p) with columns' = QR."""
    gram = inner(columns, columns)
    factor, failed = linalg.lapack.dpotrf(gram)
    if not failed and np.all(factor.diagonal() ** 2 > _CLEARLY_INDEPENDENT * gram.diagonal()):
        return np.arange(len(columns)), factor
    # Nearly dependent columns need the accuracy of Householder's method.
    factor = np.asarray(np.linalg.qr(columns.T, mode="r"))
    norms = np.linalg.norm(factor, axis=0)
    # Judging by the spread about the intercept keeps a column with a far origin, such as a Unix time.
    spreads = np.linalg.norm(factor[1:], axis=0) if np.ptp(columns[0]) == 0 else norms
    thresholds = np.maximum(_ALIASED * spreads, 1e-12 * norms)
    kept: list[int] = []
    axes = np.zeros((len(columns), len(factor)))
    for place, column in enumerate(factor.T):
        for _ in range(2):  # orthogonalising twice is enough
            column = column - (axes[: len(kept)] @ column) @ axes[: len(kept)]
        length = np.linalg.norm(column)
        if length > thresholds[place]:
            axes[len(kept)] = column / length
            kept.append(place)
    return np.array(kept, dtype=np.intp), axes[: len(kept)] @ factor


def _inverse(factor: Floats) -> Floats:
    return np.triu(linalg.lapack.dtrtri(factor)[0]) if factor.size else factor


def _whitening(term: TermColumns, columns: Floats, units: Floats) -> Floats:
    """T (k, k), such that the term's weighted `columns` become T' columns and its effects are T times the new ones."""
    n = columns.shape[1]
    structure = term.structure
    squares = np.einsum("kn,kn->k", columns, columns) / (n * units[term.predictors] ** 2)
    if structure.invariance == "common scale":
        squares[:] = squares.mean()
    whitening = np.diag(1 / np.sqrt(np.where(squares > 0, squares, 1)))
    if structure.invariance == "mixing":
        for predictor, run in runs_of(term.predictors):
            kept, factor = triangular_factor(columns[run])
            if len(kept) == run.stop - run.start:
                whitening[run, run] = _inverse(factor) * (units[predictor] * np.sqrt(n))
    return whitening


class Basis:
    """A design in the conditioned basis. Rows are multiplied by any `root_weights`.

    Column j of `fixed` (p, n) feeds the linear predictor `predictors[j]`, in ascending order. The new columns have the
    size of their predictor's entry in `units`. `solver` is as in `Pattern`.
    """

    def __init__(
        self,
        fixed: Floats,
        predictors: Ints,
        terms: Sequence[TermColumns],
        root_weights: Floats | None,
        units: Floats,
        solver: str | None = None,
    ) -> None:
        self.n = fixed.shape[1]
        self.root_weights = root_weights
        self.units = units
        self._condition_fixed(self.weighted(fixed), predictors)

        self.covariances = Covariances([term.structure for term in terms], [term.factor for term in terms])
        self.whitenings = []
        stacked = [np.empty((width, self.n)) for width in self.covariances.widths]
        fed: list[list[int]] = [[] for _ in stacked]
        for term, block in zip(terms, self.covariances.blocks, strict=True):
            columns = self.weighted(term.columns)
            self.whitenings.append(_whitening(term, columns, units))
            product = np.multiply if len(columns) == 1 else np.matmul
            product(self.whitenings[-1].T, columns, out=stacked[term.factor][block.rows])
            fed[term.factor] += term.predictors.tolist()
        stacked = [held_once(columns, stacked[:place]) for place, columns in enumerate(stacked)]
        factors = {
            term.factor: FactorColumns(term.codes, term.levels, stacked[term.factor], runs_of(fed[term.factor]))
            for term in terms
        }
        self.Z = ZMatrix([factors[place] for place in range(len(factors))], self.n, solver)
        self.pattern = self.Z.pattern

    def _condition_fixed(self, fixed: Floats, predictors: Ints) -> None:
        is_kept = np.zeros(len(fixed), dtype=bool)
        R = np.zeros((len(fixed), len(fixed)))
        for _, run in runs_of(predictors):
            kept, factor = triangular_factor(fixed[run])
            R[run.start + kept, run] = factor
            is_kept[run.start + kept] = True
        self.kept = np.flatnonzero(is_kept)
        self.p = len(self.kept)
        if self.p < len(fixed):
            R = R[self.kept]
            fixed = fixed[self.kept]
        inverse = _inverse(R[:, self.kept])
        self.aliases = inverse @ R  # (kept, all): every column in terms of the kept ones
        self.predictors = predictors[self.kept]
        self.to_coefficients = inverse * (self.units[self.predictors] * np.sqrt(self.n))
        self.X = self.to_coefficients.T @ fixed
        ends = np.searchsorted(self.predictors, np.arange(len(self.units) + 1)).tolist()
        self.columns_of = [slice(start, end) for start, end in itertools.pairwise(ends)]  # X's, for each predictor

    def X_times(self, beta: Floats) -> Floats:
        """(B, p) to each linear predictor's part (K, B, n)."""
        out = np.empty((len(self.columns_of), len(beta), self.n))
        for eta, columns in zip(out, self.columns_of, strict=True):
            np.matmul(beta[:, columns], self.X[columns], out=eta)
        return out

    def X_transposed(self, vectors: Floats) -> Floats:
        """(K, B, n) to (B, p)."""
        return np.hstack([own @ self.X[columns].T for own, columns in zip(vectors, self.columns_of, strict=True)])

    def weighted(self, rows: Floats) -> Floats:
        return rows if self.root_weights is None else rows * self.root_weights

    def batch_size(self, row_numbers: int) -> int:
        """How many fits, each with so many numbers for its rows, keep their arrays in the processor's cache."""
        count = self.covariances.size + self.p + 1
        numbers = row_numbers + 3 * self.pattern.numbers + 4 * self.pattern.q * count + 8 * count**2
        return min(max(_CACHED_NUMBERS // numbers, 1), _LARGEST_BATCH)

    def term_roots(self, params: Floats) -> list[Floats]:
        """For each term, a square root (B, k, k) of its relative covariance on the user's scale."""
        roots = []
        for block, whitening in zip(self.covariances.blocks, self.whitenings, strict=True):
            variances, axes = np.linalg.eigh(block.structure.matrix(params[:, block.params]))
            is_real = variances > _ZERO_VARIANCE * variances[:, -1:]
            roots.append(whitening @ (axes * np.sqrt(variances * is_real + 0.0)[:, None]))
        return roots

    def params_from(self, covariances: Sequence[Floats]) -> Floats:
        """The inverse of `term_roots`, from each term's relative covariance (B, k, k)."""
        parts = []
        for block, whitening, matrix in zip(self.covariances.blocks, self.whitenings, covariances, strict=True):
            inverse = _inverse(whitening)
            parts.append(block.structure.nearest(inverse @ matrix @ inverse.T))
        return np.hstack(parts) if parts else np.zeros((1, 0))

    def term_effects(self, effects: Floats) -> list[Floats]:
        """Effects (B, q) to each term's (B, k, G) on the user's scale."""
        return [
            whitening @ effects[:, self.pattern.slots[block.factor][block.rows]]
            for block, whitening in zip(self.covariances.blocks, self.whitenings, strict=True)
        ]

    def factor_blocks(self, factor: int, blocks: Floats) -> Floats:
        """One factor's covariance blocks (k, k, G), as (G, k, k) on the user's scale."""
        pairs = zip(self.covariances.blocks, self.whitenings, strict=True)
        whitening = linalg.block_diag(*(own for block, own in pairs if block.factor == factor))
        return whitening @ blocks.T @ whitening.T
