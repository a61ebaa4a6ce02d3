"""From a policy's files to a tree of text that knows its lines."""
