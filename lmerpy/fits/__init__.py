"""The public fits, which declare their methods, and the functions that make them."""
