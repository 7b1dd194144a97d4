"""Statistical formulas on plain arrays: weights, intervals, tests and corrections.

Nothing here imports torch.
"""
