"""`scalegate plan`: the assessment of Workloads that are made up for a request."""
