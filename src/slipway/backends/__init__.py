"""What the command line and the dashboard ask of a cluster, or of this machine."""
