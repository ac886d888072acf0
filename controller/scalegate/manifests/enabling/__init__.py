"""`enable` and `disable`: turning the extension on and off, in one object and in whole files."""
