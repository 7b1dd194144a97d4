"""Audits of results that were recorded elsewhere. No model is run, and torch is not imported."""
