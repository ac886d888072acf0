"""What `simulate` answers: the measures of each variant, as tables, JSON and a report."""
