"""Plans a service's gateway: its objects, its table, and the moving of Services to it and back."""
