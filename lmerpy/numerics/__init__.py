"""Arrays only: the blocked Cholesky factor, likelihoods, their gradients and the optimiser."""
