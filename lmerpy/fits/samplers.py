"""`stan_lmer`, its siblings and `metropolis`: the functions that draw from a posterior."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lmerpy.arrays import Floats, Seed
from lmerpy.bayes.metropolis import random_walk
from lmerpy.bayes.prior_choice import DEFAULT
from lmerpy.bayes.stan import sample_formula, with_defaults
from lmerpy.boundary import public
from lmerpy.families.counts import negative_binomial
from lmerpy.fits.bayesian import MetropolisFit, StanFit


@public
def stan_glmer(
    formula: str,
    data: Any,
    family: Any = "gaussian",
    ziformula: str | None = None,
    dispformula: str | None = None,
    *,
    correlation: Any = None,
    prior: Any = DEFAULT,
    prior_intercept: Any = DEFAULT,
    prior_aux: Any = DEFAULT,
    prior_covariance: Any = DEFAULT,
    prior_correlation: Any = DEFAULT,
    center_intercept: bool = True,
    prior_PD: bool = False,
    parameterization: str | None = None,
    chains: int = 4,
    iter: int = 2000,
    warmup: int | None = None,
    thin: int = 1,
    init: Any = None,
    cores: int | None = None,
    adapt_delta: float | None = None,
    max_treedepth: int = 10,
    control: Mapping[str, Any] | None = None,
    refresh: int = 1,
    seed: Seed = None,
    weights: Any = None,
    offset: Any = None,
    contrasts: Mapping[str, Any] | None = None,
    subset: Any = None,
    na_action: str = "omit",
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> StanFit:
    """Sample the posterior of a generalised linear mixed model, by default under rstanarm's priors.

    family, ziformula, dispformula: as for `glmer`. If there are several formulas, `prior` and `prior_intercept` also
        take dicts by parameter, such as {"zi": normal(0, 1)}.
    correlation: of a linear model's residuals, as for `lmer`, such as `corAR1("~ day | person")`.
    prior: for all coefficients but the intercept, such as `normal(0, 1)`, or a dict by name. None is flat.
    prior_intercept: for the intercept with the predictors at their means, or at zero if not `center_intercept`.
    prior_aux: for sigma or the family's shape, or a dict by name if the family has several such parameters.
    prior_covariance: `decov()` or `lkj()`, or a dict of them by grouping.
    prior_correlation: for the parameters of `correlation`, or a dict by the names in `prior_summary`.
    prior_PD: ignore the response, and so draw from the prior.
    parameterization: of the group effects. The default is "marginal" for a linear model and otherwise
        "adaptive"; the others are "centered" and "noncentered". All give the same posterior.
    iter, warmup: each chain's length, and how much of it (half) tunes the sampler.
    thin: keep one draw in so many.
    init: starting values by name, for coefficients, sigma or its like, and group SDs; or a list with such a dict for
        each chain. By default chains start around the posterior's modes.
    cores: the most chains to run at once; by default the machine's cores. The draws do not depend on it.
    adapt_delta: the acceptance rate to tune for (0.95). Nearer 1, steps are smaller and divergences rarer.
    max_treedepth: how often the sampler may double its path in one draw.
    control: rstan's way to give `adapt_delta` and `max_treedepth`, as in {"adapt_delta": 0.99}.
    refresh: 0 hides the progress bar and the notice of compiling.

    The other arguments are `glmer`'s.

    >>> from lmerpy import fixef, load_dataset, stan_glmer
    >>> herds = load_dataset("cbpp")
    >>> fit = stan_glmer("cbind(incidence, size - incidence) ~ period + (1 | herd)", herds, "binomial", seed=1)
    >>> round(fixef(fit)["period2"].item())
    -1
    """
    given = dict(locals())
    return sample_formula(StanFit, "stan_glmer", given.pop("formula"), given.pop("data"), given)


@public
def stan_lmer(formula: str, data: Any, **arguments: Any) -> StanFit:
    """Sample the posterior of a linear mixed model. The arguments are `stan_glmer`'s, without a family.

    >>> from lmerpy import fixef, load_dataset, stan_lmer
    >>> fit = stan_lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"), seed=1)
    >>> round(fixef(fit)["(Intercept)"].item(), -1)
    250.0
    """
    return sample_formula(StanFit, "stan_lmer", formula, data, with_defaults("stan_lmer", "gaussian", arguments))


@public
def stan_glmer_nb(formula: str, data: Any, *, link: Any = "log", **arguments: Any) -> StanFit:
    """`stan_glmer` for negative binomial counts. Their shape is the parameter `reciprocal_dispersion`.

    >>> from lmerpy import fixef, load_dataset, stan_glmer_nb
    >>> fit = stan_glmer_nb("incidence ~ period + offset(log(size)) + (1 | herd)", load_dataset("cbpp"), seed=1)
    >>> round(fixef(fit)["period2"].item())
    -1
    """
    family = negative_binomial(link=link)
    return sample_formula(StanFit, "stan_glmer_nb", formula, data, with_defaults("stan_glmer_nb", family, arguments))


@public
def stan_glm(
    formula: str,
    data: Any,
    family: Any = "gaussian",
    ziformula: str | None = None,
    dispformula: str | None = None,
    **arguments: Any,
) -> StanFit:
    """`stan_glmer` for a model with no group effects.

    >>> from lmerpy import load_dataset, sigma, stan_glm
    >>> fit = stan_glm("Reaction ~ Days", load_dataset("sleepstudy"), seed=1)
    >>> round(sigma(fit))
    48
    """
    arguments |= {"ziformula": ziformula, "dispformula": dispformula}
    return sample_formula(StanFit, "stan_glm", formula, data, with_defaults("stan_glm", family, arguments))


@public
def metropolis(
    log_density: Callable[[Floats], float],
    start: Any,
    scale: Any = 1.0,
    *,
    names: Sequence[str] | None = None,
    chains: int = 4,
    iter: int = 10_000,
    warmup: int | None = None,
    seed: Seed = None,
) -> MetropolisFit:
    """Sample any density by a random walk. `summary`, `precis`, the intervals and the plots take the result.

    log_density: a function of a vector of parameters, in the order of `start`. It may leave out a constant.
        Where it is -inf or NaN, the walk does not go.
    start: a value for each parameter, or a dict of them by name. A list of these gives each chain its own.
    scale: the SD of the normal proposals: one, one for each parameter, or a dict by name. It is never tuned.
    names: of the parameters, if `start` has none.
    iter, warmup: each chain's length, and how much of it (half) is left out. `.path` keeps all of it.

    >>> from lmerpy import metropolis
    >>> draws = metropolis(lambda x: -((x[0] - 3) ** 2) / 2, {"mu": 0}, scale=2.4, seed=1)
    >>> round(draws.to_frame()["mu"].mean().item()), 0.4 < draws.acceptance_rate < 0.5
    (3, True)
    """
    return random_walk(MetropolisFit, log_density, start, scale, names, chains, iter, warmup, seed)
