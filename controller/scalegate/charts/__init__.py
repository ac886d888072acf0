"""Charts for the plot of a sweep, and the page that the reports of `experiment` and `simulate` share."""
