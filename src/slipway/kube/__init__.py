"""Kubernetes's own objects, and its rules for them. Nothing here knows a custom resource."""
