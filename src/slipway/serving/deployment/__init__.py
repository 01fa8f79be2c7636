"""The Deployment, Service and autoscaler of each component, and how they change without an outage."""
