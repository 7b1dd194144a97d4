"""Simple rules that imitate a model's decisions, and their tests on held-out people."""
