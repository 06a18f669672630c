"""Races, operator profiles and operation counts of a model."""
