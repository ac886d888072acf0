"""Moving workers back to a higher group. Nothing here imports Ray: `seams/returns.py` connects it."""
