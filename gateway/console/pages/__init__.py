"""The console's handlers. Each reads the request, gathers what to show and renders a template.

`spend`, `prompts`, `providers` and `requests` are the four sections, and a module named after one of them and something
more lays out a part of it. `sign_in` and `incidents` handle forms. `requests.py` is the simplest to start with.
"""
