"""What passes between a planner, which decides, and a backend, which acts."""
