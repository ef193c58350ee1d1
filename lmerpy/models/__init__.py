"""Fitting, and the immutable fit."""
