"""What chat completions and Responses have in common."""
