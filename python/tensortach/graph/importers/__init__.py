"""Importers, each of which turns a source's model into a Program."""
