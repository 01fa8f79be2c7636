"""Keeps callers with no token away from a model's pods."""
