"""A change of basis after which units and origins cannot matter, and the way back from it.

X becomes orthogonal with unit mean squares. A term's columns are treated as far as its structure
allows: whitened if unstructured, rescaled one by one if diagonal, else rescaled together.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from lmerpy.arrays import Floats, Ints, inner
from lmerpy.numerics.covariances import Covariances
from lmerpy.numerics.structures import Structure
from lmerpy.numerics.z_matrix import FactorColumns, ZMatrix

_ALIASED = 1e-7  # R's tolerance for the share of a column that earlier ones leave unexplained


@dataclass(frozen=True, eq=False)
class TermColumns:
    factor: int
    codes: Ints
    levels: int
    columns: Floats  # (k, n)
    structure: Structure


def triangular_factor(columns: Floats) -> tuple[Ints, Floats]:
    """The columns (p, n) that earlier ones do not explain, and R (kept, p) with columns' = QR."""
    gram = inner(columns, columns)
    factor, failed = linalg.lapack.dpotrf(gram)
    if not failed and np.all(factor.diagonal() ** 2 > 1e-6 * gram.diagonal()):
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
        if (length := np.linalg.norm(column)) > thresholds[place]:
            axes[len(kept)] = column / length
            kept.append(place)
    return np.array(kept, dtype=np.intp), axes[: len(kept)] @ factor


def _inverse(factor: Floats) -> Floats:
    return np.triu(linalg.lapack.dtrtri(factor)[0]) if factor.size else factor


def _whitening(columns: Floats, structure: Structure) -> Floats:
    """T (k, k), such that the term's columns become T' columns and its effects are T times the new ones."""
    n = columns.shape[1]
    if structure.invariance == "mixing":
        kept, factor = triangular_factor(columns)
        if len(kept) == structure.width:
            return _inverse(factor) * np.sqrt(n)
    squares = np.einsum("kn,kn->k", columns, columns) / n
    if structure.invariance == "common scale":
        squares[:] = squares.mean()
    return np.diag(1 / np.sqrt(np.where(squares > 0, squares, 1)))


class Basis:
    """A design in the conditioned basis. Rows are multiplied by any `root_weights`, and columns are of size `unit`."""

    def __init__(
        self, fixed: Floats, terms: Sequence[TermColumns], root_weights: Floats | None = None, unit: float = 1.0
    ) -> None:
        self.n, self.root_weights, self.unit = fixed.shape[1], root_weights, unit
        fixed = self.weighted(fixed)
        self.kept, factor = triangular_factor(fixed) if len(fixed) else (np.zeros(0, np.intp), np.zeros((0, 0)))
        self.p = len(self.kept)
        inverse = _inverse(factor[:, self.kept])
        self.aliases = inverse @ factor  # (kept, all): every column in terms of the kept ones
        self.to_coefficients = inverse * (unit * np.sqrt(self.n))
        self.X = self.to_coefficients.T @ (fixed if self.p == len(fixed) else fixed[self.kept])

        self.covariances = Covariances([term.structure for term in terms], [term.factor for term in terms])
        self.whitenings = []
        stacked = [np.empty((width, self.n)) for width in self.covariances.widths]
        for term, block in zip(terms, self.covariances.blocks, strict=True):
            columns = self.weighted(term.columns)
            self.whitenings.append(whitening := unit * _whitening(columns, term.structure))
            product = np.multiply if len(columns) == 1 else np.matmul
            product(whitening.T, columns, out=stacked[term.factor][block.rows])
        factors = {term.factor: FactorColumns(term.codes, term.levels, stacked[term.factor]) for term in terms}
        self.Z = ZMatrix([factors[place] for place in range(len(factors))], self.n)
        self.pattern = self.Z.pattern

    def weighted(self, rows: Floats) -> Floats:
        return rows if self.root_weights is None else rows * self.root_weights

    def batch_size(self, row_numbers: int) -> int:
        """How many fits, each with so many numbers for its rows, keep their arrays in the processor's cache."""
        count = self.covariances.size + self.p + 1
        each = row_numbers + 3 * self.pattern.numbers + 4 * self.pattern.q * count + 8 * count**2
        return min(max(2_000_000 // each, 1), 500)

    def term_roots(self, params: Floats) -> list[Floats]:
        """For each term, a square root (B, k, k) of its relative covariance on the user's scale."""
        roots = []
        for block, whitening in zip(self.covariances.blocks, self.whitenings, strict=True):
            variances, axes = np.linalg.eigh(block.structure.matrix(params[:, block.params]))
            is_real = variances > 1e-14 * variances[:, -1:]  # the rest is the rounding of a zero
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
        whitening = linalg.block_diag(*(each for block, each in pairs if block.factor == factor))
        return whitening @ blocks.T @ whitening.T
