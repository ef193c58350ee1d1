"""Figures. matplotlib loads on first use, and its settings are left as they are."""
