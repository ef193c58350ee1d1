"""The log-likelihood of any family given the group effects, from its traced density.

The function takes the population parameters, the roots' entries, the effects b and the logits of any rates. Predictors
are computed once for each of the C cells, and the density once for each of the n rows that differ.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import carray

from lmerpy.arrays import Floats, Ints
from lmerpy.bayes.auxiliary import auxiliary_of
from lmerpy.bayes.density.native import NOTHING, Handle, Native, add, dot, evaluate
from lmerpy.bayes.process.cells import Cells
from lmerpy.bayes.roots import GroupedTerms
from lmerpy.design.predictors import is_rate
from lmerpy.families.density import Density
from lmerpy.families.family import Family
from lmerpy.numerics.kernels import kernel
from lmerpy.tracing.calculus import derivatives
from lmerpy.tracing.expressions import traced, variable
from lmerpy.tracing.interpreter import run
from lmerpy.tracing.program import Program


class Predictors(NamedTuple):
    offset: Floats  # (C,), of the first predictor
    X: Floats  # (p, C)
    X_owners: Ints  # (p,): the predictor that each column feeds
    Z: Floats  # (J, C): the values of each cell's J effects and rates
    Z_places: Ints  # (J, C): and where they are in the function's argument
    Z_owners: Ints  # (J,)
    K: int


class _Rows(NamedTuple):
    predictors: Predictors
    cells: Ints  # (n,)
    y: Floats  # (1, 1, n)
    weights: Floats  # (2 + C, 1, n): sizes, repeats and any covariates
    m: int  # scalars, which follow the coefficients
    power: float  # each is sampled as the family's own to this power
    to_cuts: Floats  # (J - 1, m) for J ordered categories; otherwise it has no rows
    categories: Ints  # (n,)
    constant: float
    code: Ints  # of the program
    constants: Floats
    registers: int
    series: int | None
    outputs: int
    by_cells: Handle  # a family's own faster function of each cell's parameters, which the program then gives


def rows_for(cells: Cells, factors: Sequence[GroupedTerms], first_effect: int) -> Native:
    family = cells.specification.family
    cell, y, sizes, repeats = cells.distinct_rows()
    covariates = cells.specification.design.covariates[:, cells.first[cell]]
    density = Density(family.without_links(family.scalars), sizes, repeats, covariates=covariates)
    auxiliary = auxiliary_of(family)
    thresholds = family.thresholds
    own_kernel = None if family.scalars else family.cell_kernel(cell, y, repeats)
    program = _parameters_program(family) if own_kernel else density.programs.score
    table = _Rows(
        predictors=predictors_for(cells, factors, first_effect),
        cells=cell,
        y=np.asarray(y, dtype=float)[None, None],
        weights=density.row_data,
        m=len(family.scalars),
        power=float(auxiliary.power) if auxiliary else 1.0,
        to_cuts=np.zeros((0, 0)) if thresholds is None else thresholds.to_cuts,
        categories=np.zeros(0, dtype=np.intp) if thresholds is None else thresholds.codes(y),
        constant=0.0 if own_kernel else float(density.constants(y[None]).sum()),
        code=program.code,
        constants=program.constants,
        registers=program.registers,
        series=program.series,
        outputs=program.outputs,
        by_cells=Native(*own_kernel) if own_kernel else NOTHING,  # type: ignore[arg-type]
    )
    return Native(log_likelihood, table)


def predictors_for(cells: Cells, factors: Sequence[GroupedTerms], first_effect: int) -> Predictors:
    specification = cells.specification
    design = specification.design
    p = len(specification.priors.coefficients)
    terms = [design.terms[place] for factor in factors for place in factor.rows]
    terms += [term for term in design.terms if is_rate(term)]
    values = []
    places = []
    owners = []
    start = first_effect
    for term in terms:
        for column, owner in zip(term.columns, term.predictors, strict=True):
            values.append(column[cells.first])
            places.append(start + term.grouping.codes[cells.first])
            owners.append(owner)
            start += term.grouping.size
    return Predictors(
        offset=np.zeros(cells.count) if design.offset is None else design.offset[cells.first],
        X=specification.centred_columns[:p, cells.first],
        X_owners=design.fixed.predictors[:p],
        Z=np.array(values, dtype=float).reshape(-1, cells.count),
        Z_places=np.array(places, dtype=np.intp).reshape(-1, cells.count),
        Z_owners=np.array(owners, dtype=np.intp),
        K=len(specification.family.predicted),
    )


def _parameters_program(family: Family) -> Program:
    """From the K predictors: all the family's parameters, and then for each predictor the slopes of them all."""
    etas = {name: variable(2, place) for place, name in enumerate(family.predicted)}
    values = [
        traced(family.link_of(name).mean(etas[name]) if name in etas else family.constants[name])  # type: ignore[arg-type]
        for name in family.links
    ]
    return Program([*values, *(slope for eta in etas.values() for slope in derivatives(values, {eta: traced(1)}))])


@kernel
def predict(predictors: Predictors, x: Floats) -> Floats:
    """The K linear predictors (K C,), end to end."""
    offset, X, X_owners, Z, Z_places, Z_owners, K = predictors
    p, C = X.shape
    start = np.intp(0)
    eta = np.zeros(K * C)
    add(1.0, offset, start, eta, start, C)
    for j in range(p):
        add(x[j], X[j], start, eta, X_owners[j] * C, C)
    for j in range(len(Z)):
        first = np.uintp(Z_owners[j] * C)
        for c in range(np.uintp(C)):
            eta[first + c] += Z[j, c] * x[np.uintp(Z_places[j, c])]
    return eta


@kernel
def pull_back(predictors: Predictors, by_eta: Floats, gradient: Floats) -> None:
    """Add to the gradient in x what passes through `predict`."""
    _, X, X_owners, Z, Z_places, Z_owners, _ = predictors
    p, C = X.shape
    for j in range(p):
        gradient[j] += dot(X[j], np.intp(0), by_eta, X_owners[j] * C, C)
    for j in range(len(Z)):
        first = np.uintp(Z_owners[j] * C)
        for c in range(np.uintp(C)):
            gradient[np.uintp(Z_places[j, c])] += Z[j, c] * by_eta[first + c]


def log_likelihood(size: int, x_at: Any, gradient_at: Any, value_at: Any, table_at: Any) -> int:
    table = table_at[0]
    x = carray(x_at, size)
    gradient = carray(gradient_at, size)
    p, C = table.predictors.X.shape
    K = table.predictors.K
    n = len(table.cells)
    start = np.intp(0)
    eta = predict(table.predictors, x)

    # An ordinal row takes the two cuts around its category in place of the scalars.
    m = table.m
    inner_cuts = len(table.to_cuts)
    scalars = np.zeros((2, 1, n)) if inner_cuts else np.zeros((max(m, 1), 1, 1))
    if inner_cuts:
        cuts = np.empty(inner_cuts + 2)
        cuts[0] = -np.inf
        cuts[inner_cuts + 1] = np.inf
        for j in range(inner_cuts):
            cuts[j + 1] = dot(table.to_cuts[j], start, x, p, m)
        for i in range(n):
            scalars[0, 0, i] = cuts[table.categories[i]]
            scalars[1, 0, i] = cuts[table.categories[i] + 1]
    else:
        for j in range(m):
            scalars[j, 0, 0] = x[p + j] ** (1 / table.power)
    is_by_cell = table.by_cells.function != 0 or n == C
    length = C if is_by_cell else n
    inputs = eta if is_by_cell else np.empty(K * n)
    if not is_by_cell:
        for k in range(K):
            for i in range(n):
                inputs[k * n + i] = eta[k * C + table.cells[i]]
    out = np.empty(table.outputs * length)
    arrays = (table.y, table.weights, inputs.reshape(K, 1, length), scalars, scalars)
    run(table.code, table.constants, table.registers, arrays, out.reshape(table.outputs, 1, length), table.series)

    value = table.constant
    by_eta = np.zeros(K * C)
    if table.by_cells.function:
        count = out.size // (K + 1)  # of all cells' parameters
        by_parameters = np.zeros(count)
        value += evaluate(table.by_cells, out[:count], by_parameters)
        for k in range(K):
            for at in range(0, count, C):
                for c in range(C):
                    slope = out[(k + 1) * count + at + c]
                    by_eta[k * C + c] += by_parameters[at + c] * slope if slope else 0.0
    else:
        for i in range(n):
            value += out[i]
        if is_by_cell:
            add(1.0, out, n, by_eta, start, K * n)
        else:
            for k in range(K):
                for i in range(n):
                    by_eta[k * C + table.cells[i]] += out[(k + 1) * n + i]
        if inner_cuts:
            by_cuts = np.zeros(inner_cuts + 2)
            for i in range(n):
                by_cuts[table.categories[i]] += out[(K + 1) * n + i]
                by_cuts[table.categories[i] + 1] += out[(K + 2) * n + i]
            for j in range(inner_cuts):
                add(by_cuts[j + 1], table.to_cuts[j], start, gradient, p, m)
        else:
            for j in range(m):
                by_scalar = 0.0
                for i in range(n):
                    by_scalar += out[(K + 1 + j) * n + i]
                gradient[p + j] += by_scalar * x[p + j] ** (1 / table.power - 1) / table.power

    pull_back(table.predictors, by_eta, gradient)
    value_at[0] = value
    return 0
