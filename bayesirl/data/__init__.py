"""Readers that turn users' files into checked data."""
