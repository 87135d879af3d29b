"""Distributions of the outputs: one interface, whichever method made them."""
