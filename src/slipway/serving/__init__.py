"""Pure planning for InferenceServices: runtime choice, pod building and status."""
