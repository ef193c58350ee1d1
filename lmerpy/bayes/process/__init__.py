"""Priors and first fits for the families that rstanarm lacks, which may have several scalars and predictors.

In `bayes/`, a "process model" is one with any such family, nonlinear means included. `cells` serves all families.
"""
