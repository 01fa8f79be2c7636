"""The one model of the installation."""
