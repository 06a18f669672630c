"""`run` and `gate`, which time a pytest suite. The pytest worker imports this, so keep it empty."""
