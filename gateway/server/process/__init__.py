"""What `gateway serve` adds to the app: worker processes, signals, and limits on connections.

Start reading at `worker.py`. `supervisor.py` runs several workers on one socket.
"""
