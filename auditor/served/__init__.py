"""Checks that the audited model reproduces the scores and decisions of the served one."""
