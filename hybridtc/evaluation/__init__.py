"""Metrics, explanations and HTML reports."""
