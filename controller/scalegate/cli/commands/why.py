"""`scalegate why`."""

import time
from typing import TYPE_CHECKING, Annotated

from scalegate.cli import output as out
from scalegate.cli.files import FILES
from scalegate.cli.options import AllNamespaces, As, AsGroup, Context, Kubeconfig, Namespace
from scalegate.cli.sources import KueueConfigFile, Name, Source, kueue_config_in, warn_of

if TYPE_CHECKING:
    from scalegate.explain.why.explainer import Explanation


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
    """Explain what holds a cluster back, or keeps it alive.

    For a cluster that was ended for being idle, it says when and why.
    """
    from scalegate.explain.inputs.subjects import NoSuchCluster, pick, subjects_in
    from scalegate.explain.why.explainer import Explainer

    source = Source(files, namespace, all_namespaces, kubeconfig, context, as_user, as_groups, name)
    snapshot = source.read(neighbours=True, config=kueue_config_in(kueue_config))
    try:
        subject = pick(snapshot, subjects_in(snapshot), name, source.namespace)
    except NoSuchCluster as error:
        if not (source.client and source.namespace):
            raise
        from scalegate.explain.why.gone import look_back

        gone = look_back(source.client, source.namespace, name, error, time.time())
        if not out.print_data(output, gone.to_json()):
            out.print_text(gone.sentence, hang=0)
        return
    warn_of(snapshot.bad)
    earlier = ""
    if source.client:
        from scalegate.explain.inputs.live import add_events
        from scalegate.explain.why.gone import namesake_sentence

        add_events(source.client, snapshot, subject.cluster)
        earlier = namesake_sentence(source.client, subject.cluster, time.time())
    answer = Explainer(snapshot, subject, time.time()).explain()
    if not out.print_data(output, answer.to_json()):
        _print(answer, earlier)


def _print(answer: "Explanation", earlier: str) -> None:
    from scalegate.explain.status.settings import settings_sentences

    subject = answer.status.subject
    child = subject.exists and subject.entry.kind != "RayCluster"
    out.print_text(subject.entry.title + (f", with RayCluster {subject.cluster.name}" if child else ""))
    for line in answer.cluster:
        out.print_text(line, indent=2)
    for group in answer.groups:
        out.say()
        out.print_text(group.headline)
        for line in group.lines:
            out.print_text(line.lstrip(), indent=2 + len(line) - len(line.lstrip()))
    if settings := settings_sentences(subject.cluster):
        out.say("\nSettings:")
        for line in settings:
            out.print_text(line, indent=2)
    for line in filter(None, (answer.idle, earlier, answer.unseen)):
        out.say()
        out.print_text(line, hang=0)
