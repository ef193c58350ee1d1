"""What the tests of process models share."""

import lmerpy as lp


def lapse_model(data, **arguments):
    """The model of Lisi's (2018) Stan program for the bisection task."""
    return lp.stan_glmer(
        "rr ~ cond * dx + (cond * dx | id)",
        data.assign(cond=data.cond - 1),
        lp.psychometric(lapse="~ beta(1 | id)"),
        prior_intercept=lp.normal(0, 2),
        center_intercept=False,
        prior=lp.normal(0, [4, 1, 2]),
        prior_covariance=lp.lkj(2, sd=lp.cauchy(0, 1)),
        seed=1,
        **arguments,
    )


def mixture_model(data, **arguments):
    """The model of Lisi's (2018) Stan program for the cueing task."""
    by_cue = "~ 0 + cue + (0 + cue | p | id)"
    return lp.stan_glmer(
        f"rerr {by_cue}",
        data.astype({"cue": "category"}),
        lp.von_mises_mixture(kappa=by_cue, guess=by_cue),
        prior={"mu": lp.normal(0.5, 10), "kappa": lp.normal(2, 20), "guess": lp.normal(-4, 30)},
        prior_covariance=lp.lkj(2, sd=lp.normal(0, 10)),
        seed=1,
        **arguments,
    )
