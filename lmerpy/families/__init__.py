"""Distributions of the response and their links. Nothing outside this package names one."""
