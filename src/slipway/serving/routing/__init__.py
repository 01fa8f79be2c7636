"""How requests reach a service from outside the cluster: its host names, and its Ingress or routes."""
