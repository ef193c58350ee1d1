"""Distributions of the response and their links. Other packages ask a family for its properties."""
