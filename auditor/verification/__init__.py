"""Audits of face verification, whose unit is a pair of photos. `runner` is the place to start."""
