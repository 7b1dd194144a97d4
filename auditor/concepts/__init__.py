"""The concept tests: compare groups at a model's output, and run TCAV at its hidden layers.

`study.run_study` is the entry point.
"""
