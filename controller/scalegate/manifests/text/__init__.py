"""YAML and JSON as text: parsing it as kubectl does, and editing it in place."""
