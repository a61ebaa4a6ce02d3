"""The console's handlers. Each reads the request, gathers what to show and renders a template.

`spend`, `prompts`, `providers` and `requests` are the four sections, helped by `spend_selection`, `prompt_comparison`
and `request_timeline`. `sign_in` and `incidents` handle forms. `requests.py` is the simplest to start with.
"""
