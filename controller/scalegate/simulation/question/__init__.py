"""What `simulate` is asked: the user's files and flags, checked and turned into a load and variants."""
