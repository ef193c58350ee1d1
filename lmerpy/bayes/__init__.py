"""Bayesian fits: priors, the Bambi model, sampling, and what is read from the draws."""
