"""The names that scalegate reads and writes on a RayCluster."""

QUOTA_GATE = "kueue.k8s.io/quota-exceeded"

# Written by the controller.
GATES = "scalegate.dev/gates"
FALLBACKS = "scalegate.dev/fallbacks"
REPLICAS_BEFORE = "scalegate.dev/replicas-before"
REARRANGED_AT = "scalegate.dev/rearranged-at"
ROOM = "scalegate.dev/room"
DEFAULTS = "scalegate.dev/defaults"
SUSPENDED = "scalegate.dev/suspended"

# Written by the extension.
AUTOSCALER = "scalegate.dev/autoscaler"
IDLE_EXPIRED = "ray.io/idle-ttl-expired"
WITHDRAWN = "scalegate.dev/withdrawn"  # on a worker's pod, in which Ray can no longer start

# Written by users, on a cluster or as the default on its Namespace.
PRIORITIES = "scalegate.dev/priorities"
IDLE_SECONDS = "scalegate.dev/idle-termination-seconds"
IDLE_ACTION = "scalegate.dev/idle-action"
KEEP_UNTIL = "scalegate.dev/keep-until"
IGNORE = "scalegate.dev/ignore"
CAUSES = "scalegate.dev/causes"
ON_REFUSAL = "scalegate.dev/on-refusal"
RETURN_AFTER = "scalegate.dev/return-after-seconds"
BORROWING = "scalegate.dev/borrowing"
RANK_BY = "scalegate.dev/rank-by"

# Written by users to wake a suspended cluster, and answered by the controller.
RESUME = "scalegate.dev/resume"

# Written by users, on a Namespace only.
ENFORCE = "scalegate.dev/enforce"
MAX_KEEP = "scalegate.dev/max-keep-seconds"

# How the extension reaches the head pod. The controller recognises it by the zip's path in the command.
EXTENSION_CONFIG_MAP = "scalegate-autoscaler"
EXTENSION_MOUNT = "/opt/scalegate"
EXTENSION_ZIP = "scalegate.zip"
EXTENSION_PATH = f"{EXTENSION_MOUNT}/{EXTENSION_ZIP}"
