"""A function of rows, written once: recorded as an expression, differentiated, and run by one compiled kernel."""
