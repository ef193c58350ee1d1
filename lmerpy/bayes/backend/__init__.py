"""All that needs Bambi, PyMC or nutpie. They are slow to import, so this package loads on first use."""

import warnings

with warnings.catch_warnings():  # on import they add warning filters, and announce their future
    warnings.simplefilter("ignore")
    import bambi  # noqa: F401
    import nutpie  # noqa: F401
