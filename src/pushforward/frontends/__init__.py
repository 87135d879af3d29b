"""Readers that turn trained models into networks."""
