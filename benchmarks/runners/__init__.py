"""One program per package, run in that package's own environment: a job file in, a result file out."""
