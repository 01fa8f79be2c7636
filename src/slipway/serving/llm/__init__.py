"""Translates an LLMInferenceService into the record that the serving planner reads."""
