"""Blank cells as distributions, learnt from training rows."""

from pushforward.tables.missing.model import BLANK_MODELS, BlankModel, check_blank_model, fit_blanks

__all__ = ["BLANK_MODELS", "BlankModel", "check_blank_model", "fit_blanks"]
