"""Weights, intervals and corrections, on plain arrays. Nothing here imports torch."""
