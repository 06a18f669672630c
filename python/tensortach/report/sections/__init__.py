"""Builds the section of a report for each kind of record."""
