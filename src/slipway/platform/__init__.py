"""Pure planning for Application and DataScienceCluster."""
