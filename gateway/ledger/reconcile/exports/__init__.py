"""Reads a provider's export, which a person may have edited in a spreadsheet.

Start at `read.py`. `files` and `workbook` turn the file into rows, `header` finds the columns, and `rows` tells data
from totals. `dates`, `numbers` and `currencies` parse single cells. Whatever is ambiguous raises `ExportError`.
"""
