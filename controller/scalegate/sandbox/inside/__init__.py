"""What runs inside the sandbox's namespaces."""
