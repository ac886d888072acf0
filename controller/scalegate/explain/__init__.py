"""Answers for people, from the same model and policy that the controller runs. Read-only."""
