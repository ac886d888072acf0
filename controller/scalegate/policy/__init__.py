"""From a snapshot and the time to a decision with a reason. Pure."""
