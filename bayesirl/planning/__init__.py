"""Optimal values, and their gradients."""
