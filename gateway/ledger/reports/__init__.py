"""The spend report, which the command line, the operators' API and the console share.

Start at `spend.py`. It takes its figures from `sums`, grouped by `fields`, and adds `budget_use` and `completeness`.
`formats` and `focus` render the result, with the help of `text`.
"""
