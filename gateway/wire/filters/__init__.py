"""Editing an answer's text on its way to the caller, alike for streamed, whole and cached answers.

Start with `base.TextFilter`. `stops` is the filter for stop sequences. `pieces` and `logprobs` help the formats to put
filtered text back where it came from. `pipeline/output_filters.py` lists the filters that calls get.
"""
