"""What workers must agree on: in this process, or on Redis."""
