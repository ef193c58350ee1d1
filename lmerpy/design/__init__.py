"""A data frame to rows, factors, contrasts, X and Z, replayable on new data."""
