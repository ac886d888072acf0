"""The names that scalegate reads and writes on a RayCluster."""

QUOTA_GATE = "kueue.k8s.io/quota-exceeded"

# Written by the controller.
GATES = "scalegate.dev/gates"

# Written by the extension.
AUTOSCALER = "scalegate.dev/autoscaler"
IDLE_EXPIRED = "ray.io/idle-ttl-expired"

# Written by users.
PRIORITIES = "scalegate.dev/priorities"
IDLE_SECONDS = "scalegate.dev/idle-termination-seconds"
IDLE_ACTION = "scalegate.dev/idle-action"
IGNORE = "scalegate.dev/ignore"

# How the extension reaches the head pod. The controller recognises it by the zip's path in the command.
EXTENSION_CONFIG_MAP = "scalegate-autoscaler"
EXTENSION_MOUNT = "/opt/scalegate"
EXTENSION_ZIP = "scalegate.zip"
EXTENSION_PATH = f"{EXTENSION_MOUNT}/{EXTENSION_ZIP}"
