"""The estimates of likelihood fits, on the user's scale, and the way from them back to a fit."""

from dataclasses import replace
from typing import Any

import numpy as np

from lmerpy import errors
from lmerpy.arrays import Floats, places_by_code
from lmerpy.design.design import Design
from lmerpy.inference.lm_list import LmList
from lmerpy.models import checks
from lmerpy.models.control import as_control
from lmerpy.models.correlated import CorrelatedFit, correlated_problem, residual_parameters
from lmerpy.models.estimates import Estimates
from lmerpy.models.fit import LikelihoodFit, Saved
from lmerpy.models.generalised import GeneralisedFit
from lmerpy.models.laplace_setup import laplace_problem, on_link_scales
from lmerpy.models.linear import LinearFit, least_squares, linear_problem
from lmerpy.models.predictions import fitted_predictors
from lmerpy.models.responses import read_response
from lmerpy.numerics.conditioning import Basis
from lmerpy.numerics.laplace import LaplaceSolution
from lmerpy.storage.archive import shaped
from lmerpy.storage.columns import Entry
from lmerpy.storage.designs import check_design, differs
from lmerpy.storage.families import encode_family
from lmerpy.storage.version1_families import scalars_from

_TOPICS = {"convergence": errors.ConvergenceWarning, "separation": errors.SeparationWarning}
_SETTINGS = ("tolerance", "maxiter", "check_nobs_vs_nlev", "check_nobs_vs_nRE", "check_conv_singular", "solver")


def encode_likelihood(fit: LikelihoodFit) -> Entry:
    estimates = fit.estimates
    topics = {category: topic for topic, category in _TOPICS.items()}
    entry = {
        "REML": fit.reml,
        "control": {name: getattr(fit.control, name) for name in _SETTINGS},
        "iterative": fit.basis.pattern.is_iterative,
        "names": fit.names,
        "coefficients": fit.beta,
        "vcov_root": fit.beta_root,
        "sigma": estimates.sigma[0],
        "criterion": estimates.criterion[0],
        "converged": estimates.converged[0],
        "diagnoses": [[note, topics.get(category, "other")] for note, category in fit.diagnoses],
        "terms": [
            {
                "name": term.name,
                "root": estimates.roots[place][0],
                "correlation": None if block.structure.is_linear else estimates.params[0, block.params][-1],
                "modes": fit.effects[place],
                "singular": fit.singular_terms[place],
                "unidentified": fit.flat_terms[place],
            }
            for place, (term, block) in enumerate(zip(fit.design.terms, fit.basis.covariances.blocks, strict=True))
        ],
    }
    if isinstance(fit, CorrelatedFit):
        residual = fit.residual
        entry["residuals"] = {
            "names": residual.correlation_names,
            "correlation": residual.correlations(estimates.params)[0],
            "unconstrained": estimates.params[0, residual.of_correlation],
            "dispersion": residual.all_coefficients(estimates.params),
        }
    if isinstance(fit, GeneralisedFit):
        entry |= {"family": encode_family(fit.family), "nAGQ": fit.nAGQ, "scalars": fit.scalars}
        if fit.family.is_ordinal:
            entry["joint_root"] = fit.joint_root
        entry["expected_information"] = fit.problem.density.expected
    return entry


def _solver(entry: Entry) -> str:
    """The one that made the fit, whichever "auto" would choose today."""
    return "iterative" if entry["iterative"] else "cholesky"


def decode_linear(document: Entry, design: Design, family: Any) -> LinearFit:
    check_design(document["design"], design)
    entry = document["model"]
    if design.residuals is not None:
        return _decode_correlated(entry, design)
    problem = linear_problem(design, _solver(entry))
    estimates = _estimates(entry, design, problem.basis, entry["sigma"])
    estimates = replace(estimates, scalars=estimates.sigma[None])
    return _restored(LinearFit, entry, design, problem, checks.numeric_response(design), estimates)


def _decode_correlated(entry: Entry, design: Design) -> CorrelatedFit:
    problem = correlated_problem(design)
    residual = residual_parameters(design, problem)
    saved = entry["residuals"]
    coefficients = shaped(saved["dispersion"], len(residual.dispersion.all_columns), what="the dispersion")
    delta, ratio = residual.dispersion.from_coefficients(coefficients)
    estimates = _estimates(entry, design, problem.basis, entry["sigma"] * ratio)
    of_correlation = shaped(saved["unconstrained"], residual.correlation.size, what="the correlation")
    params = np.concatenate([estimates.params[0], of_correlation, delta])[None]
    values = residual.correlations(params)[0]
    if saved["names"] != residual.correlation_names or not np.allclose(values, saved["correlation"]):
        raise differs("the residuals' correlation is another")
    estimates = replace(estimates, params=params, scalars=estimates.sigma[None])
    return _restored(CorrelatedFit, entry, design, problem, checks.numeric_response(design), estimates)


def decode_generalised(document: Entry, design: Design, family: Any) -> GeneralisedFit:
    entry = document["model"]
    design, response = read_response(design, family, is_vetted=True)
    check_design(document["design"], design)
    problem = laplace_problem(
        design, family, entry["nAGQ"], response, bool(entry["expected_information"]), _solver(entry)
    )
    estimates = _estimates(entry, design, problem.basis, 1.0)
    fit = _restored(GeneralisedFit, entry, design, problem, response.y, estimates, response, entry["nAGQ"])
    named = entry["scalars"]
    if named is None:
        named = scalars_from(float(entry["dispersion"]), problem.density, response.y, fitted_predictors(fit)[0])
    scalars = np.array([float(named[name]) for name in family.scalars])
    conditioned = np.linalg.solve(problem.basis.to_coefficients, estimates.beta[0])[None]
    params = problem.joined(estimates.params, conditioned, on_link_scales(family, scalars))
    if not np.isfinite(params).all():
        raise ValueError("its estimates are out of range")
    fit = replace(fit, estimates=replace(estimates, params=params, scalars=scalars[None]))
    if fit.diagnoses or not estimates.converged[0] or not family.is_classical:
        assert fit.saved is not None
        return replace(fit, saved=replace(fit.saved, solution=_SavedSolution(fit, conditioned)))
    return fit


class _SavedSolution(LaplaceSolution):
    """In a mixture, or short of an optimum, the solution depends on its start. Predictions need the saved one."""

    def __init__(self, fit: GeneralisedFit, conditioned_beta: Floats) -> None:
        problem = fit.problem
        y = fit.y[None]
        params = fit.estimates.params
        eta = fitted_predictors(fit)[: problem.density.active, None]
        if fit.design.offset is not None:
            eta[0] -= fit.design.offset
        start = problem.conditional(y, params).linearised_at(eta)
        super().__init__(problem, y, params, start)
        self.coefficients = conditioned_beta
        self._saved_root = np.linalg.solve(fit.basis.to_coefficients, fit.beta_root)[None]

    @property
    def coefficient_root(self) -> Floats:
        return self._saved_root


def _estimates(entry: Entry, design: Design, basis: Basis, unit: float) -> Estimates:
    """The scalars are left empty. `params` has only those of the random effects' covariances, over `unit` squared."""
    if entry["names"] != [design.fixed.names[place] for place in basis.kept]:
        raise differs("other coefficients can be estimated")
    if [saved["name"] for saved in entry["terms"]] != [term.name for term in design.terms]:
        raise differs("it has other random effects")
    roots = []
    params = [np.zeros((1, 0))]
    for saved, block, whitening in zip(entry["terms"], basis.covariances.blocks, basis.whitenings, strict=True):
        roots.append(shaped(saved["root"], *whitening.shape, what="a covariance")[None])
        own = np.linalg.solve(whitening, roots[-1] / unit)  # squaring first would lose half the digits
        params.append(block.structure.nearest(own @ own.mT))
        if not block.structure.is_linear:  # a zero SD hides the correlation from the matrix
            params[-1][:, -1] = float(saved["correlation"])
    beta = shaped(entry["coefficients"], basis.p, what="the vector of coefficients")[None]
    sigma = shaped(entry["sigma"], what="sigma")[None]
    criterion = shaped(entry["criterion"], what="criterion")[None]
    if sigma[0] < 0 or not np.isfinite(np.hstack([*params, beta])).all():
        raise ValueError("its estimates are out of range")
    converged = np.array([bool(entry["converged"])])
    return Estimates(np.hstack(params), beta, tuple(roots), sigma, np.zeros((1, 0)), criterion, converged)


def _restored(
    kind: type, entry: Entry, design: Design, problem: Any, y: Floats, estimates: Estimates, *more: Any
) -> Any:
    terms = entry["terms"]
    p = problem.basis.p
    flat = tuple(bool(saved["unidentified"]) for saved in terms)
    numbers = Saved(
        beta_root=shaped(entry["vcov_root"], p, p, what="the coefficients' covariance"),
        effects=[
            shaped(saved["modes"], len(term.names), term.grouping.size, what="a table of random effects")
            for saved, term in zip(terms, design.terms, strict=True)
        ],
        singular_terms=[bool(saved["singular"]) for saved in terms],
        diagnoses=[(str(note), _TOPICS.get(topic, errors.LmerpyWarning)) for note, topic in entry["diagnoses"]],
    )
    if "joint_root" in entry:
        size = p + len(entry["scalars"])
        numbers = replace(
            numbers, joint_root=shaped(entry["joint_root"], size, size, what="the thresholds' covariance")
        )
    control = as_control(entry["control"])
    return kind(design, problem, y, estimates, control, bool(entry["REML"]), flat, *more, saved=numbers)


def encode_list(fit: LmList) -> Entry:
    coefficients = fit.by_group(lambda group_fit: group_fit.beta).to_numpy()
    return {"formula": fit.source, "within": fit.fits[0].formula, "pool": fit.pool, "coefficients": coefficients}


def decode_list(document: Entry, design: Design, family: Any) -> LmList:
    check_design(document["design"], design)
    entry = document["model"]
    grouping = design.terms[0].grouping
    plain = replace(design, terms=(), formula=replace(design.formula, text=str(entry["within"]), bars=()))
    table = shaped(entry["coefficients"], grouping.size, len(design.columns), what="the table of coefficients")
    fits = []
    for rows, beta in zip(places_by_code(grouping.codes), table, strict=True):
        fit = least_squares(plain.take(rows))
        if not np.array_equal(fit.basis.kept, np.flatnonzero(~np.isnan(beta))):
            raise differs("other coefficients can be estimated")
        fits.append(fit.with_estimates(fit.y, replace(fit.estimates, beta=beta[None, fit.basis.kept])))
    return LmList(design, str(entry["formula"]), grouping.levels, tuple(fits), bool(entry["pool"]))
