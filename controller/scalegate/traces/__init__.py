"""The trace: a load as a CSV file, which `record` writes and `simulate` replays."""
