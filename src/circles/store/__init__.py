"""Atomic writes and content-keyed caches."""
