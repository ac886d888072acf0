"""The names that the admission webhook reads and writes."""

ENABLED = "scalegate.dev/enabled"  # the label of a Namespace whose clusters get the extension
NOT_INJECTED = "scalegate.dev/not-injected"  # on a head pod, with the reason

# Not the one of `enable`, which GitOps or Helm may own.
INJECTED_CONFIG_MAP = "scalegate-injected"
AUTOSCALER_CONTAINER = "autoscaler"  # KubeRay's name for it
