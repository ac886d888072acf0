"""`scalegate why`: the assessment of one cluster, in sentences."""
