"""Runs containers in their images, through the command line of podman or docker."""
