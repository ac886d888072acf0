"""The earlier names of `scalegate.experiment`."""

MODULES = {"experiment.timeline": ["experiment.describing"]}
