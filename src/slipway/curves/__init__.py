"""Metrics and progress, read from the lines that training programs print."""
