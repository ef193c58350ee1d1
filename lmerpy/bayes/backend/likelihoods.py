"""The families' log-likelihoods in PyTensor, which differentiates them. Tests hold them to `numerics.families`."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from lmerpy.bayes.backend.ops import data
from lmerpy.bayes.backend.special import log_gamma, log_normal_cdf
from lmerpy.bayes.fit import Specification
from lmerpy.numerics.families import negative_binomial
from lmerpy.numerics.links import Link, Power


def log_likelihood(specification: Specification, y: Any, eta: Any, auxiliary: Any) -> Any:
    """Each row's, with all its constants."""
    family, link, weights = specification.family, specification.family.link, data(specification.response.weights)
    if family.name == "binomial":
        value = weights * _bernoulli(link, y, eta)
    elif family.name == "gaussian":
        value = _normal((y - inverse_link(link, eta)) ** 2, weights / auxiliary**2)
    elif family.name == "inverse_gaussian":
        value = _normal((y * pt.exp(-_log_mean(link, eta)) - 1) ** 2 / y, weights * auxiliary)
    elif family.name == "Gamma":
        shape, log_ratio = weights * auxiliary, pt.log(y) - _log_mean(link, eta)
        value = shape * (pt.log(shape) + log_ratio - pt.exp(log_ratio)) - log_gamma(shape)
    elif isinstance(family, negative_binomial):
        shape = auxiliary if family.theta is None else data(float(family.theta))
        log_odds = _log_mean(link, eta) - pt.log(shape)
        rising = log_gamma(y + shape) - log_gamma(pt.atleast_1d(shape))[0]
        value = weights * (rising + y * log_odds - (y + shape) * pt.softplus(log_odds))
    else:
        value = weights * (y * _log_mean(link, eta) - inverse_link(link, eta))
    return value + data(specification.constants(specification.response))


def _normal(square: Any, precision: Any) -> Any:
    return (pt.log(precision / (2 * np.pi)) - precision * square) / 2


def inverse_link(link: Link, eta: Any) -> Any:
    if link.name in ("identity", "inverse"):
        return eta if link.name == "identity" else 1 / eta
    return pt.exp(_log_mean(link, eta))


def _log_mean(link: Link, eta: Any) -> Any:
    """NaN where the mean would not be positive, which the sampler rejects."""
    if isinstance(link, Power):
        return pt.log(eta) / data(float(link.exponent))
    if link.name == "identity":
        return pt.log(eta)
    return eta if link.name == "log" else _log_probabilities(link, eta)[0]


def _bernoulli(link: Link, y: Any, eta: Any) -> Any:
    if link.name == "logit":
        return y * eta - pt.softplus(eta)
    hit, miss = _log_probabilities(link, eta)
    return y * hit + (1 - y) * miss


def _log_probabilities(link: Link, eta: Any) -> tuple[Any, Any]:
    """The logs of the mean and of its complement, accurate far into the tails."""
    if link.name == "logit":
        return -pt.softplus(-eta), -pt.softplus(eta)
    if link.name == "probit":
        return log_normal_cdf(eta), log_normal_cdf(-eta)
    if link.name == "cauchit":
        return pt.log(pt.arctan2(1, -eta) / np.pi), pt.log(pt.arctan2(1, eta) / np.pi)
    if link.name == "cloglog":
        return pt.log1mexp(-pt.exp(eta)), -pt.exp(eta)
    return _log_mean(link, eta), pt.log1mexp(_log_mean(link, eta))
