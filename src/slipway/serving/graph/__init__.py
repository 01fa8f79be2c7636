"""InferenceGraph: its checks, and its translation into a gateway that has no model behind it."""
