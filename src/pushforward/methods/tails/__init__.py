"""Probabilities of rare events, by importance sampling among the law's normal variates."""
