"""Results as R's printed layouts, tidy frames, HTML, tables for papers and statsmodels' objects."""
