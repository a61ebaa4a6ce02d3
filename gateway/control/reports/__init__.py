"""Runs heavy reports in other processes, for the console and the operators' API. Start reading at `pool.py`.

A thread would not do: adding up rows in Python holds the GIL, and every call would wait for it.
"""
