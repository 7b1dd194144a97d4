"""Corrects a model at its last layer, and tests the result on people who did not fit it."""
