"""Prompt templates and the parsers of replies."""
