"""What the two sides of the sandbox, and its users, agree on."""

# A pod's annotation, or a namespace's label, that tells the kubelet what to do. The pod's wins.
PODS = "sandbox.scalegate.dev/pods"
RUN = "run"  # the default: start the pod's own commands
MARK = "mark"  # only report it Running and Ready
PENDING = "pending"  # it has a node and is starting, as in a slow image pull, until the annotation changes
IGNORE = "ignore"  # on a namespace: do not even watch it

# A pod that selects a label value with this prefix gets no roomy Node: it has only those that you make.
SIZED = "sized-"

# A namespace with this label, whatever its value, is out of reach of Kueue's webhooks.
NO_WEBHOOKS = "sandbox.scalegate.dev/no-webhooks"

NAMELESS_USER = 65532  # as in the controller's image, where no account has this number

BRIDGE = "bridge0"
NETWORK = "10.88.0.0/16"
NODE_IP = "10.88.0.1"
API_PORT = 6443
