"""A client for the Kubernetes API: credentials, requests, watches, logs and leases. It knows no kind."""
