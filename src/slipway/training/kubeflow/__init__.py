"""The `kubeflow.org/v1` kinds: what they share, and a short module for each framework."""
