"""The parts of tests/gpu/run. They use only the standard library, and run before any build."""
