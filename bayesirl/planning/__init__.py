"""Optimal values and their gradients, and trips laid out as choices."""
