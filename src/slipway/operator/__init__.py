"""The controller, which carries plans out on a cluster."""
