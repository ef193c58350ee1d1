"""A fit's model as a `bambi.Model`, in the user's variables and with the fit's priors.

Bambi's own group-specific terms are uncorrelated. Here those of one bar take their effects from one covariance matrix.
"""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from lmerpy import limits
from lmerpy.bayes.backend import statement
from lmerpy.bayes.backend.bambi_data import BambiData
from lmerpy.bayes.backend.priors import create, shared_statement, stated
from lmerpy.bayes.bambi_terms import ColumnFunction, Term, Translation
from lmerpy.bayes.density.population import Population
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.libraries import alone, importing
from lmerpy.bayes.new_rows import new_response, new_sizes
from lmerpy.design.replay import new_matrices
from lmerpy.errors import FormulaError, LimitError

with importing():
    import bambi as bmb
    import formulae
    import xarray as xr

_ADVICE = "fit.pymc has the model, and lmerpy's own functions predict from it."
_DIMS = ("chain", "draw", "__obs__")


class _Family(bmb.Family):
    """One of lmerpy's families. Trials and weights for new data are read as `posterior_predict` reads them."""

    def __init__(self, fit: BayesFit) -> None:
        specification = fit.specification
        family = fit.family
        names = statement.parameter_names(specification)

        def distribution(name: str, observed: Any, dims: Any, **parameters: Any) -> Any:
            ordered = [parameters[parameter] for parameter in names]
            return statement.observed_response(specification, name, ordered, observed=observed, dims=dims)

        links = {}
        for name in family.predicted:
            link = family.link_of(name)
            links[name] = bmb.Link(link.name, link.link, link.mean, partial(statement.inverse_link, link))
        super().__init__(family.name, bmb.Likelihood(f"lmerpy.{family.name}", names, family.first, distribution), links)
        self._fit = fit

    def _parameters(self, posterior: Any) -> list[Any]:
        arrays = xr.broadcast(*(posterior[name] for name in self.likelihood.params))
        return [array.transpose(*_DIMS) for array in arrays]

    def posterior_predictive(self, model: Any, posterior: Any, random_seed: Any = None, data: Any = None) -> Any:
        parameters = self._parameters(posterior)
        sizes = self._fit.sizes if data is None else new_sizes(self._fit, data, None)
        values = [parameter.to_numpy() for parameter in parameters]
        drawn = statement.draw_response(self._fit.family, values, sizes, np.random.default_rng(random_seed))
        return parameters[0].copy(data=drawn)

    def log_likelihood(self, model: Any, posterior: Any, data: Any = None) -> Any:
        fit = self._fit
        parameters = self._parameters(posterior)
        response = fit.specification.response
        if data is not None:
            response = new_response(fit, data, None, new_matrices(fit.design, data, ()))
        density = statement.natural_density(fit.family, response)
        rows = np.array([parameter.to_numpy().reshape(-1, len(response.y)) for parameter in parameters]).swapaxes(0, 1)
        found = [statement.row_scores(density, response.y, draw)[0] for draw in rows]
        return parameters[0].copy(data=np.reshape(found, parameters[0].shape))


@alone()
def bambi_model(fit: BayesFit) -> bmb.Model:
    _check_statable(fit)
    specification = fit.specification
    family = fit.family
    translation = Translation(specification)
    population = Population(specification)
    data = BambiData(fit, translation)

    priors: dict[str, Any] = {name: {} for name in family.predicted}
    aliases: dict[str, Any] = {name: {} for name in family.predicted}
    for term in translation.common:
        owner = family.predicted[term.predictor]
        distribution, arguments = shared_statement([population.scalars[place] for place in term.places])
        priors[owner][term.fixed_name] = bmb.Prior(distribution, **arguments)
        if isinstance(term.spelling, ColumnFunction):
            aliases[owner][term.name] = translation.common_name(term)
    for place, terms in translation.groups.items():
        for term in terms:
            name = f"{term.name}|{translation.grouping_name(place)}"
            priors[family.predicted[term.predictor]][name] = _group_prior(fit, population, place, term)
    for scalar in population.scalars[population.places.further]:
        distribution, arguments = stated(scalar)
        priors[scalar.name] = bmb.Prior(distribution, dist=partial(create, distribution), **arguments)

    sides = [_right_side(translation, data, predictor) for predictor in range(len(family.predicted))]
    owners = [data.response, *family.predicted[1:]]
    try:
        for predictor, side in enumerate(sides):
            _check_columns(
                translation, predictor, formulae.design_matrices(side, data.frame, "error", 0, data.functions)
            )
        model = bmb.Model(
            bmb.Formula(*(f"{owner} ~ {side}" for owner, side in zip(owners, sides, strict=True))),
            data.frame,
            _Family(fit),
            priors,
            auto_scale=False,
            noncentered=False,  # the priors do that themselves
            center_predictors=bool(fit.priors.centres.any()),
            extra_namespace=data.functions,
        )
    except ValueError as error:
        raise FormulaError(f"Bambi cannot state this model: {str(error).rstrip('.!')}. {_ADVICE}") from error
    model.set_alias(aliases if len(aliases) > 1 else aliases[family.first])
    model.build()
    return model


def _check_statable(fit: BayesFit) -> None:
    design = fit.design
    if fit.family.curve:
        raise FormulaError(f"Bambi has no formulas with a nonlinear mean. {_ADVICE}")
    if fit.family.rates:
        raise FormulaError(f"Bambi has no terms like beta({next(iter(fit.family.rates.values()))}). {_ADVICE}")
    if design.series is not None:
        raise FormulaError(f"Bambi has no correlated residuals. {_ADVICE}")
    if design.n == 1:
        raise FormulaError(f"Bambi cannot state a model of one row. {_ADVICE}")
    levels = sum(grouping.size for grouping in design.groupings.values())
    if max(design.n, levels) * levels > limits.MATRIX_CELLS:
        raise LimitError(
            f"Bambi would hold {design.n:,} rows by {levels:,} groups in memory, which is too many. {_ADVICE}"
        )


def _right_side(translation: Translation, data: BambiData, predictor: int) -> str:
    def summed(terms: list[Term]) -> str:
        texts = [term.text for term in terms if term.predictor == predictor]
        return " + ".join(texts if "1" in texts else ["0", *texts]).removeprefix("1 + ")

    parts = [summed(translation.common)]
    if predictor == 0 and data.offset:
        parts.append(data.offset)
    for place, terms in translation.groups.items():
        if any(term.predictor == predictor for term in terms):
            grouping = translation.groupings[translation.design.terms[place].grouping.name]
            parts.append(f"({summed(terms)} | {grouping.text if isinstance(grouping, ColumnFunction) else grouping})")
    return " + ".join(parts)


def _check_columns(translation: Translation, predictor: int, matrices: Any) -> None:
    """Raise a ValueError unless Bambi's columns and groups are the fit's."""
    design = translation.design
    expected = {}
    for term in translation.common:
        if term.predictor == predictor:
            expected[term.fixed_name] = design.columns[term.places]
    for place, terms in translation.groups.items():
        for term in terms:
            if term.predictor == predictor:
                own = design.terms[place]
                name = f"{term.name}|{translation.grouping_name(place)}"
                expected[name] = np.vstack([own.columns[term.places], own.grouping.codes])
    found: dict[str, Any] = {}
    if matrices.common:
        found |= {name: term.data for name, term in matrices.common.terms.items() if term.kind != "offset"}
    if matrices.group:
        for name, term in matrices.group.terms.items():
            found[name] = np.column_stack([term.expr.data, term.factor.data.argmax(axis=1)])
    for name in expected.keys() | found.keys():
        ours = expected.get(name, np.zeros((0, design.n)))
        theirs = np.transpose(found.get(name, [])).reshape(-1, design.n)
        if ours.shape != theirs.shape or not np.allclose(ours, theirs, atol=0):
            raise ValueError(f"its formulas make other columns of {name} than R's do")


def _group_prior(fit: BayesFit, population: Population, place: int, term: Term) -> bmb.Prior:
    """Bambi copies priors deeply, which leaves closures alone."""
    rows = term.index

    def sds(name: str, dims: Any, **_: Any) -> Any:
        root = statement.term_root(population, place)
        return pm.Deterministic(name, pt.sqrt(pt.sum(root**2, axis=1))[rows], dims=dims)

    def effects(name: str, dims: Any, **_: Any) -> Any:
        return pm.Deterministic(name, statement.term_effects(population, place)[rows].T, dims=dims)

    prior = fit.priors.terms[place]
    if prior.decov:
        hyperprior = bmb.Prior("decov", dist=sds, **asdict(prior.decov))
    else:
        used = dict.fromkeys(str(prior.sds[min(row, len(prior.sds) - 1)].used) for row in term.places)
        hyperprior = bmb.Prior("lkj", dist=sds, regularization=prior.regularization, sd=" and ".join(used))
    is_alone = len(fit.design.terms[place].columns) == 1
    return bmb.Prior("Normal" if is_alone else "MvNormal", dist=effects, mu=0, sigma=hyperprior)
