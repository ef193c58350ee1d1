"""The log posterior and its gradient, as compiled code to which a model's whole structure is data.

`joint` assembles a chain of the functions in this package, and `native` gives the signature that they share. In them:

- `x_at` is a pointer to the array `x`, and `table` holds the model's data.
- `by_x` is the gradient of the log density in `x`.
- `start = np.intp(0)` stands for 0 in calls, since Numba would compile the callee again for a literal.
"""
