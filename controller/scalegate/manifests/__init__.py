"""Users' manifest files: reading them, and turning the extension on and off in them."""
