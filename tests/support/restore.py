"""A snapshot of the sandbox's etcd, and its restore by the steps that Kubernetes' manual gives."""

from scalegate.sandbox import programs
from tests.support.webhook import on_node

_CONTROLLERS = ("controller-manager", "scheduler", "kuberay", "kueue")


def snapshot_etcd(sandbox):
    """Returns the function that restores it. Nothing else may use the sandbox meanwhile."""
    etcdctl, memory = str(programs.tool("etcdctl")), sandbox.directory / "memory"
    snapshot, data, restored = (str(memory / name) for name in ("snapshot.db", "etcd", "restored"))
    on_node(sandbox, etcdctl, "snapshot", "save", snapshot)

    def restore():
        on_node(sandbox, etcdctl, "snapshot", "restore", snapshot, f"--data-dir={restored}")
        # The running etcd writes on into the files that it has open.
        on_node(sandbox, "sh", "-ec", 'rm -r "$0" "$1"; mv "$2" "$1"', snapshot, data, restored)
        for part in "apiserver", "etcd", *_CONTROLLERS:
            sandbox.stop(part)
        for part in "etcd", "apiserver", *_CONTROLLERS:
            sandbox.start(part)

    return restore
