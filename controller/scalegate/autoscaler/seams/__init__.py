"""Everything that touches Ray's private names."""
