"""Distributions of the inputs."""
