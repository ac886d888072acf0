"""What the commands look at: objects from files or from a cluster, and the one that the user means."""
