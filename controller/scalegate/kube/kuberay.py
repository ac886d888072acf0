"""Which KubeRay operator runs. The CRD does not say, since Helm upgrades the operator and never the CRDs."""

from scalegate.contract.fields import annotations, dig
from scalegate.kube.client import METADATA_ONLY, ApiError, Client
from scalegate.kube.kinds import DEPLOYMENT, POD
from scalegate.model.versions import image_tag

_VERSION_ANNOTATION = "ray.io/kuberay-version"


def operator_versions(client: Client) -> set[str]:
    """The image tags of KubeRay's Deployments, or else the versions that made the head pods. May be empty."""
    try:
        deployments = client.list(DEPLOYMENT, selector="app.kubernetes.io/component=kuberay-operator")
        images = [dig(each, "spec", "template", "spec", "containers")[0]["image"] for each in deployments]
        if images:
            return {image_tag(image) or "untagged" for image in images}
        pages = client.pages(POD, None, {"labelSelector": "ray.io/node-type=head"}, METADATA_ONLY)
        makers = {annotations(pod).get(_VERSION_ANNOTATION, "") for page in pages for pod in page["items"]}
        return makers - {""}
    except ApiError as error:
        if error.status == 403:
            return set()
        raise
