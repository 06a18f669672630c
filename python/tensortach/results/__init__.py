"""The record of a run, the statistics drawn from it, and the verdict."""
