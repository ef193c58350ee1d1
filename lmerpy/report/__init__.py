"""Text views of results, in R's layouts."""
