"""Time lmerpy beside lme4 and its Python peers: `python -m benchmarks --help`."""
