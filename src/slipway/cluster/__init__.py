"""The backend that carries plans out on Kubernetes."""
