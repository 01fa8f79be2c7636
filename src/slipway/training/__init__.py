"""Pure planning for jobs. Each kind translates into a gang, and `gang` plans them all."""
