"""Playing demand and quota against real Kueue, without running Ray's workers."""
