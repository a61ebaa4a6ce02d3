"""Runs heavy reports in other processes, for the console and the operators' API.

A thread would not do: adding up rows in Python holds the interpreter lock, and every call would wait for it.
"""
