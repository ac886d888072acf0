"""Charts for the plot of a sweep and the report of an experiment."""
