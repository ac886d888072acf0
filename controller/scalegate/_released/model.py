"""The earlier names of `scalegate.model`."""

MODULES = {"model.defaults": ["model.cost_rules"]}
