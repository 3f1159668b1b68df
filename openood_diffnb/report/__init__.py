"""Plots, explanations, exports and the HTML page."""
