"""Whether the admission webhook is installed, covers the labelled namespaces, and answers."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from scalegate.contract.fields import Json, annotations, dig, shown
from scalegate.contract.injection import AUTOSCALER_CONTAINER, ENABLED, NOT_INJECTED
from scalegate.explain.doctor.findings import Finding, error, warning
from scalegate.explain.inputs.live import readable
from scalegate.explain.wording import listed
from scalegate.kube import kinds
from scalegate.kube.client import ApiError, Client, Object

_MOST_TRIES = 3  # namespaces, where one allows no pod


@dataclass(frozen=True, slots=True, kw_only=True)
class Injection:
    configurations: Collection[Json] | None = ()  # ours; None when they may not be listed
    namespaces: Collection[Json] = ()
    whole: bool = False  # those are all the namespaces that there are
    answers: Mapping[str, bool] = field(default_factory=dict)  # by the namespaces in which it was tried

    @property
    def labelled(self) -> list[str]:
        return sorted(_name(each) for each in self.namespaces if _label(each) == "true")

    def covered_by(self, configuration: Json) -> list[str]:
        terms = [
            term
            for webhook in configuration.get("webhooks") or ()
            for term in dig(webhook, "namespaceSelector", "matchExpressions") or ()
            if (term["key"], term["operator"]) == ("kubernetes.io/metadata.name", "In")
        ]
        return [name for name in self.labelled if all(name in term["values"] for term in terms)]

    def fact(self) -> str:
        state = "answers" if all(self.answers.values()) else "does not answer"
        if self.configurations is None:
            return state if self.answers else "unknown: you may not list MutatingWebhookConfigurations"
        if not self.configurations:
            return "not installed"
        return f"{listed(sorted(map(_name, self.configurations)))}, {state if self.answers else 'not tried'}"

    def findings(self) -> Iterator[Finding]:
        yield from self._labels()
        for name, answers in self.answers.items():
            if not answers:
                yield self._silence(name)
        if self.configurations is None:
            return
        covered = {name for each in self.configurations for name in self.covered_by(each)}
        if uncovered := [name for name in self.labelled if name not in covered]:
            value = "add it to the chart's scope.namespaces"
            yield error(
                "webhook-missing",
                f"Namespace {listed(uncovered)} has the label {ENABLED}, and no webhook serves it",
                value if self.configurations else "set the chart's injection.enabled to true",
            )
        if self.configurations and self.whole and self.namespaces and not self.labelled:
            mend = f"run kubectl label namespace NAME {ENABLED}=true"
            yield warning("webhook-unused", "The webhook is installed, and no namespace has its label", mend)

    def _labels(self) -> Iterator[Finding]:
        for each in self.namespaces:
            if _label(each) not in (None, "true", "false"):
                problem = f"has the label {ENABLED}={shown(_label(each))}, and only true counts"
            elif _label(each) is None and ENABLED in annotations(each):
                problem = f"has {ENABLED} as an annotation, and only the label counts"
            else:
                continue
            mend = f"run kubectl label --overwrite namespace {_name(each)} {ENABLED}=true"
            yield warning("webhook-label", f"Namespace {_name(each)} {problem}", mend)

    def _silence(self, namespace: str) -> Finding:
        problem = (
            f"The webhook does not answer in namespace {namespace}, so new heads run Ray's stock autoscaler"
        )
        serving = [each for each in self.configurations or () if namespace in self.covered_by(each)]
        reach = serving[0]["webhooks"][0]["clientConfig"] if serving else {}
        if not reach:
            mend = "ask whoever runs the controller to run scalegate doctor -A"
        elif "url" in reach:
            removal = f"kubectl delete mutatingwebhookconfiguration {_name(serving[0])}"
            mend = f"run the controller where the API server reaches {reach['url']}, or run {removal}"
        elif not reach.get("caBundle"):
            mend = "it has no certificate yet: read the controller's log, or cert-manager's if you use that"
        else:
            mend = "check that the controller's pods are ready, and the API server may reach their port 9443"
        return error("webhook-not-answering", problem, mend)


def _name(obj: Json) -> str:
    return str(obj["metadata"]["name"])


def _label(namespace: Json) -> object:
    return dig(namespace, "metadata", "labels", ENABLED)


def look_at_injection(client: Client, namespaces: Collection[Json], whole: bool) -> Injection:
    ours = readable(client, kinds.WEBHOOK_CONFIGURATION, None, "app.kubernetes.io/name=scalegate")
    seen = Injection(configurations=ours, namespaces=namespaces, whole=whole)
    # A webhook that is down costs two seconds a try, so each is tried in one namespace.
    answers = {}
    for candidates in [seen.labelled] if ours is None else map(seen.covered_by, ours):
        for name in candidates[:_MOST_TRIES]:
            if (answer := _answers_in(client, name)) is not None:
                answers[name] = answer
                break
    return replace(seen, answers=answers)


def _answers_in(client: Client, namespace: str) -> bool | None:
    """By a dry run, which stores nothing. None if this user, a quota or a policy allows no such pod."""
    try:
        pod = client.request("POST", kinds.POD.path(namespace), _probe(), query={"dryRun": "All"})
    except ApiError:
        return None
    return NOT_INJECTED in annotations(pod)


def _probe() -> Object:
    """A head that the webhook must decline, which it says whatever the Namespace's settings are."""
    restricted = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    container = {
        "name": AUTOSCALER_CONTAINER,
        "image": "none",
        "command": ["true"],
        "resources": {"limits": {"cpu": "100m", "memory": "128Mi"}},
        "securityContext": restricted,
    }
    meta = {"generateName": "scalegate-doctor-", "labels": {"ray.io/node-type": "head"}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": {"containers": [container]}}
