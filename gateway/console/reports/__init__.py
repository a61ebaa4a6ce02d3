"""The heavy part of each page. These run in an analyst's process, and import nothing of the server."""
