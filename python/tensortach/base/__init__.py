"""Helpers that every other folder may use: errors, argument checks, optional imports and files."""
