"""What the gateway decides, as pure functions of its table, its samples and the time."""
