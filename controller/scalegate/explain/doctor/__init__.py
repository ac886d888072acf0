"""`doctor`: the problems of each cluster in words, and checks of what is installed."""
