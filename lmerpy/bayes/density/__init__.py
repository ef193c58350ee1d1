"""The log posterior and its gradient, as compiled code to which a model's whole structure is data."""
