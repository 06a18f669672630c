"""`run` and `gate`: timing a project's pytest benchmarks, and finding regressions in them."""
