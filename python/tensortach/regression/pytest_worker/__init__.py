"""The worker process of `run` and `gate`: one pytest session, whose tests are timed on request.

These modules must not import NumPy or the extension, so that the suite can be the first to.
"""
