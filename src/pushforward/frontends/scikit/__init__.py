"""Fitted scikit-learn estimators, read from their public attributes."""
