"""Piecewise linear transformation (Krapf et al., AAAI 2024): propagation through the linear regions."""
