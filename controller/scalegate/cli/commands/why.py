"""`scalegate why`."""

import time
from typing import Annotated

from scalegate.cli import output as out
from scalegate.cli.files import FILES
from scalegate.cli.options import AllNamespaces, As, AsGroup, Context, Kubeconfig, Namespace
from scalegate.cli.sources import KueueConfigFile, Name, Source, kueue_config_in, warn_of


def command(
    name: Name = None,
    files: Annotated[list[str] | None, FILES] = None,
    output: out.Output = out.Format.TABLE,
    kueue_config: KueueConfigFile = None,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    as_user: As = None,
    as_groups: AsGroup = None,
) -> None:
    """Explain why a cluster is not growing, and why it is still alive."""
    from scalegate.explain.inputs.subjects import pick, subjects_in
    from scalegate.explain.why.explainer import Explainer

    source = Source(files, namespace, all_namespaces, kubeconfig, context, as_user, as_groups, name)
    snapshot = source.read(neighbours=True, config=kueue_config_in(kueue_config))
    subject = pick(snapshot, subjects_in(snapshot), name, source.namespace)
    warn_of(snapshot.bad)
    events: list[str] = []
    if source.client and snapshot.hidden:
        from scalegate.explain.inputs.live import event_notes

        events = event_notes(source.client, subject.cluster)
    answer = Explainer(snapshot, subject, time.time(), events).explain()
    if out.print_data(output, answer.to_json()):
        return

    child = subject.exists and subject.entry.kind != "RayCluster"
    out.print_text(subject.entry.title + (f", with RayCluster {subject.cluster.name}" if child else ""))
    for line in answer.cluster:
        out.print_text(line, indent=2)
    for group in answer.groups:
        out.say()
        out.print_text(group.headline)
        for line in group.lines:
            out.print_text(line.lstrip(), indent=2 + len(line) - len(line.lstrip()))
    for line in filter(None, (answer.idle, answer.unseen)):
        out.say()
        out.print_text(line, hang=0)
