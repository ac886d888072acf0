"""The earlier names of `scalegate.experiment`."""

MODULES = {"experiment.timeline": ["experiment.describing"], "experiment.observing": ["experiment.quota_use"]}
