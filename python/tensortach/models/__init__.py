"""The models that users hand in, and valid inputs for them."""
