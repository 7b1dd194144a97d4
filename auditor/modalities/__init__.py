"""Kinds of input, each a `Modality`."""
