"""The record of a run, its statistics, the verdicts drawn from it, and the history."""
