"""The interface of `enot_lite.benchmark`: one model on several backends."""
