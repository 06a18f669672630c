"""Times any callable: the timing loop, worker processes and their schedule. It knows no model."""
