"""What operators see of the running gateway: metrics, logs and traces.

Start reading at `hooks.py`. Each of the three is a completion hook, and `setup.py` starts them.
"""
