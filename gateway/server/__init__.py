"""The HTTP side: routes, and limits on input."""
