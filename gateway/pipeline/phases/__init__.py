"""One module for each phase of a call. Start reading at `pipeline/run.py`, which runs them in order."""
