"""`scalegate record`: watches a cluster, and writes a trace and the manifests that replay it."""
