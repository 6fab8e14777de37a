"""Graph rewrites, one a file. A pass takes the graph, edits it and returns how many rewrites it made."""
