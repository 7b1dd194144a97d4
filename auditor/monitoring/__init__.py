"""Audits over time: comparisons, drift, waivers, signatures and the proof of them."""
