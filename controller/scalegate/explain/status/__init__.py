"""`scalegate status`: the counts, gates and idle state of each cluster."""
