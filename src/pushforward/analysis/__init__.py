"""The questions users ask, answered by choosing and running methods."""
