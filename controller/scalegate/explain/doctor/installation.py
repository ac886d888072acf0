"""What is installed on a live cluster, and whether a controller runs."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from scalegate import __version__
from scalegate.contract.fields import dig
from scalegate.contract.times import parse_time
from scalegate.explain.doctor.findings import Finding, error, warning
from scalegate.explain.inputs.live import readable
from scalegate.explain.inputs.snapshot import Entry
from scalegate.explain.wording import listed
from scalegate.kube import kinds
from scalegate.kube.client import ApiError, Client, Object
from scalegate.kube.crd import GateShape, field_schema, gate_shape
from scalegate.kube.kuberay import operator_versions
from scalegate.model.ray_spec import SPEC_PATHS
from scalegate.model.versions import OBJECT_GATES, Version, image_tag, version_of

_CLOCK_SKEW = 60.0  # a Lease's time comes from another machine
_SHAPES = {
    None: "unknown: you may not read the CRD",
    GateShape.NONE: "not in the CRD, so gates are in the annotation only",
    GateShape.STRINGS: "a list of strings",
    GateShape.OBJECTS: "a list of objects",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Installation:
    kubernetes: str = ""
    has_kueue: bool = True
    has_kuberay: bool = True
    kueue: Collection[str] = ()  # versions; empty when unknown
    kuberay: Collection[str] = ()
    shape: GateShape | None = None
    deployments: list[Object] | None = field(default_factory=list)  # the controller's; None when forbidden
    leases: Collection[Object] = ()
    old_crds: Collection[str] = ()  # KubeRay's kinds whose CRD has no `autoscalerOptions.args`

    @property
    def kueue_version(self) -> Version | None:
        return min(filter(None, map(version_of, self.kueue)), default=None)

    @property
    def kuberay_version(self) -> Version | None:
        return max(filter(None, map(version_of, self.kuberay)), default=None)

    def facts(self, now: float) -> dict[str, str]:
        def versions(installed: bool, found: Collection[str]) -> str:
            return (listed(sorted(found)) or "installed, version unknown") if installed else "missing"

        return {
            "scalegate": __version__,
            "Kubernetes": self.kubernetes,
            "Kueue": versions(self.has_kueue, self.kueue),
            "KubeRay": versions(self.has_kuberay, self.kuberay),
            "scaleGate": _SHAPES[self.shape] if self.has_kuberay else "missing",
            "controller": self._running(now)
            or ("unknown: you may not list Deployments" if self.deployments is None else "not seen running"),
        }

    def _running(self, now: float) -> str:
        for each in self.deployments or ():
            if ready := dig(each, "status", "readyReplicas"):
                version = dig(each, "metadata", "labels", "app.kubernetes.io/version") or "running"
                return f"{version}, {ready} ready in {Entry(each).title}"
        for lease in self.leases:
            spec = lease.get("spec") or {}
            if spec.get("holderIdentity") and spec.get("renewTime"):
                ends = parse_time(spec["renewTime"]) + (spec.get("leaseDurationSeconds") or 0)
                if now < ends + _CLOCK_SKEW:
                    return f"running, and holds {Entry(lease).title}"
        return ""

    def findings(self, namespaces: Collection[str], now: float) -> Iterator[Finding]:
        """`namespaces` are those with Ray clusters in them."""
        if not self.has_kueue or (self.kueue_version or (0, 17)) < (0, 17):
            yield error("kueue-version", "Kueue is missing or too old", "install Kueue 0.17 or later")
        if not self.has_kuberay or (self.kuberay_version or (1, 7)) < (1, 7):
            yield error("kuberay-version", "KubeRay is missing or too old", "install KubeRay 1.7 or later")
        elif self.old_crds:
            yield error(
                "kuberay-crd-outdated",
                f"The CRD of {listed(self.old_crds)} is older than KubeRay 1.7, and refuses or drops the "
                "autoscalerOptions.args that start the extension. Helm never upgrades CRDs",
                "apply the CRDs of your KubeRay with kubectl apply --server-side, before scalegate enable",
            )
        if self.shape is GateShape.STRINGS and (self.kuberay_version or (0, 0)) >= OBJECT_GATES:
            yield error(
                "string-gate",
                "The CRD defines scaleGate as a list of strings. Once a cluster has such a gate, KubeRay 1.8 "
                "cannot read any RayCluster",
                "run scalegate crds remove scale-gate, then apply KubeRay 1.8's CRDs",
            )
        yield from self._controller(namespaces, now)

    def _controller(self, namespaces: Collection[str], now: float) -> Iterator[Finding]:
        if self.deployments == [] and not self._running(now):
            yield warning(
                "controller-not-running",
                "No Deployment or Lease of the controller was found, and without one no group is gated",
                "install the chart, unless scalegate run is running outside the cluster",
            )
        unwatched = set(namespaces) if self.deployments else set()
        for each in self.deployments or ():
            entry, args = Entry(each), _first_container(each).get("args") or []
            if not self._running(now):
                mend = f"see kubectl describe deployment {entry.name} -n {entry.namespace}"
                yield error("controller-not-running", f"{entry.title} has no ready pod", mend)
            if "--dry-run" in args:
                problem = f"{entry.title} is a dry run, so it writes no gate"
                yield warning("controller-dry-run", problem, "set the chart's dryRun to false")
            lists = (arg.partition("=")[2] for arg in args if arg.startswith("--namespace="))
            unwatched -= {name.strip() for each in lists for name in each.split(",")} or set(namespaces)
        if unwatched:
            problem = f"No Deployment of the controller watches namespace {listed(sorted(unwatched))}"
            yield warning("controller-scope", problem, "add it to the chart's scope.namespaces")


def _first_container(deployment: Object) -> Object:
    container: Object = deployment["spec"]["template"]["spec"]["containers"][0]
    return container


def _ray_crds(client: Client) -> dict[str, Object]:
    """By kind, as far as they exist and may be read."""
    crds = {}
    for kind in SPEC_PATHS:
        try:
            if crd := client.get(kinds.CRD, None, f"{kind.lower()}s.ray.io"):
                crds[kind] = crd
        except ApiError as refusal:
            if refusal.status != 403:
                raise
    return crds


def look_at_installation(client: Client) -> Installation:
    ours = readable(client, kinds.DEPLOYMENT, None, "app.kubernetes.io/name=scalegate")
    kueue = readable(client, kinds.DEPLOYMENT, None, "app.kubernetes.io/name=kueue,control-plane") or []
    crds = _ray_crds(client)
    # A Lease is named after its Deployment, or else as `scalegate run` names it.
    names = {"scalegate", *(Entry(each).name for each in ours or ())}
    leases = (readable(client, kinds.LEASE, None, fields=f"metadata.name={name}") for name in sorted(names))
    return Installation(
        kubernetes=str(client.request("GET", "/version").get("gitVersion")),
        has_kueue=kinds.WORKLOAD.name in client.served(kinds.WORKLOAD.api_version),
        has_kuberay=kinds.RAY_CLUSTER.name in client.served(kinds.RAY_CLUSTER.api_version),
        kueue={image_tag(_first_container(each)["image"]) for each in kueue} - {""},
        kuberay=operator_versions(client),
        shape=gate_shape(crds["RayCluster"]) if "RayCluster" in crds else None,
        old_crds=[
            kind
            for kind, crd in crds.items()
            if field_schema(crd, *SPEC_PATHS[kind].split("."), "autoscalerOptions", "args") is None
        ],
        deployments=ours,
        leases=[lease for found in leases for lease in found or ()],
    )
