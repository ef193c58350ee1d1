"""All that needs Bambi, PyMC or nutpie. They are slow to import, so this package loads on first use."""

from lmerpy.bayes.libraries import importing

with importing():
    import nutpie  # noqa: F401
    import pymc  # noqa: F401
