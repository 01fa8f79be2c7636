"""The engine for jobs. It plans a gang of replicas, and knows no kind."""
