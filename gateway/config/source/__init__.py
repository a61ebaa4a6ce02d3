"""Reads a policy's files into one tree of text values, each of which knows its file and line.

Start with `document.py`. It finds and decodes the files with `files.py`, and parses them with `yaml_tree.py`.
"""
