"""Runs a graph in NumPy: the fallback, and the readable reference for each node kind."""
