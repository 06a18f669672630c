"""What users hand in: models, valid inputs for them, and data files."""
