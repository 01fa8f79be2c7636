"""Pure planning for jobs: one gang planner, and a short module for each kind."""
