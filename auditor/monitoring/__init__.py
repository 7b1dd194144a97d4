"""Audits over time: comparisons, drift, and a history of reviews with baselines and signatures."""
