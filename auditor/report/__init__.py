"""Turns a record into reports and exports. It needs neither the model nor torch.

`summary` arranges and words the findings, `pages` renders the templates, `pdf` prints them, and
`folder` writes the files.
"""
