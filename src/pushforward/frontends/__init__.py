"""Readers that turn a trained model into a `Network`."""
