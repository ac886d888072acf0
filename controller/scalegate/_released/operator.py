"""The earlier names of `scalegate.operator`."""

MODULES = {"operator.ending": ["operator.waking"]}
MEMBERS = {
    "operator.writer:Writer.end_idle": "_released.idle_adapters:end_idle",
    "operator.writer:Writer.forget_idle": "_released.idle_adapters:forget_idle",
}
NAMES = {"operator.settings:EXPERIMENT_LABEL": "experiment.label:EXPERIMENT_LABEL"}
