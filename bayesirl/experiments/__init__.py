"""Comparisons of methods, as library code."""
