"""Timing the tests of a pytest suite, in workers that each run one pytest session."""
