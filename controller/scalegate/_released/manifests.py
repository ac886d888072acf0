"""The earlier names of `scalegate.manifests`."""

MODULES = {
    "manifests.autoscaler_version": ["_released.manifests_adapters", "model.ray_spec"],
    "manifests.bundle": ["manifests.shipping.bundle"],
    "manifests.command": ["manifests.shipping.command"],
    "manifests.editing": ["manifests.text.editing"],
    "manifests.extension": ["manifests.enabling.objects", "manifests.enabling.record"],
    "manifests.launcher": ["manifests.shipping.launcher"],
    "manifests.scalars": ["manifests.text.scalars"],
    "manifests.switching": ["manifests.enabling.documents"],
    "manifests.syntax": ["manifests.text.syntax"],
}
