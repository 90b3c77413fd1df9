"""Plots, maps, exports and the page."""
