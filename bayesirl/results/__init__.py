"""Fitted runs: scoring, saving, loading and reports."""
