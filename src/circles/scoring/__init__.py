"""Metrics, diagnostics and statistics."""
