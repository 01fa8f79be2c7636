"""What is wrong with an InferenceService or a runtime as it is written, and what in it has no effect."""
