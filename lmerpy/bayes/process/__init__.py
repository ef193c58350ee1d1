"""Process models: families with several parameters, each of which takes a formula."""
