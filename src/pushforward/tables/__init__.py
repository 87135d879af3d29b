"""Whole tables: reading them, describing their uncertainty, running their rows and writing the answers."""
