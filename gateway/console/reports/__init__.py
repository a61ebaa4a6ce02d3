"""The heavy queries behind the pages: `spend.py` for spend and statements, and `prompts.py` for prompts.

They run in the processes of `control.reports`, so they import nothing of the server and their results are pickled.
"""
