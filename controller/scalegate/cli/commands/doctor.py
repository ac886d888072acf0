"""`scalegate doctor`."""

import itertools
import time
from typing import TYPE_CHECKING, Annotated

import typer

from scalegate.cli import output as out
from scalegate.cli.files import FILES
from scalegate.cli.options import AllNamespaces, As, AsGroup, Context, Kubeconfig, Namespace
from scalegate.cli.sources import KueueConfigFile, Source, kueue_config_in
from scalegate.explain.wording import counted, listed

if TYPE_CHECKING:
    from scalegate.explain.doctor.findings import Finding


def command(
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
    """Find mistakes in a set-up, and say how to mend them.

    It checks a live cluster, or with -f only manifests. It exits with 1 if it finds an error.
    """
    from scalegate.explain.doctor.examination import blind_spots, examine
    from scalegate.explain.inputs.subjects import subjects_in
    from scalegate.policy.problems import Level

    source = Source(files, namespace, all_namespaces, kubeconfig, context, as_user, as_groups)
    snapshot = source.read(config=kueue_config_in(kueue_config))
    subjects, now = subjects_in(snapshot), time.time()
    facts: dict[str, str] = {}
    findings: list[Finding] = []
    kueue = kuberay = None
    if source.client:
        from scalegate.explain.doctor.installation import look_at_installation
        from scalegate.explain.doctor.webhook import look_at_injection
        from scalegate.explain.inputs.live import add_config_maps

        add_config_maps(source.client, snapshot, source.namespace)
        installation = look_at_installation(source.client)
        facts, kueue = installation.facts(now), installation.kueue_version
        kuberay = installation.kuberay_version
        findings += installation.findings({each.cluster.namespace for each in subjects}, now)
        injection = look_at_injection(
            source.client, [each.obj for each in snapshot.of("Namespace")], whole=not source.namespace
        )
        facts["webhook"] = injection.fact()
        findings += injection.findings()
    findings += examine(snapshot, subjects, now, kueue, kuberay)

    if not subjects:
        readable = "readable " if snapshot.bad else ""
        out.tell(f"note: there is no {readable}RayCluster, RayJob or RayService to check in {source}")
    elif blind := blind_spots(snapshot):
        what = "flavors" if blind == ["ResourceFlavor"] else "queues and flavors"
        out.tell(f"note: {what} were not checked: no readable {listed(blind)} in {source}")
    errors = sum(each.level is Level.ERROR for each in findings)
    report = {
        "installation": facts,
        "checked": [each.reference() for each in subjects],
        "findings": [
            {
                "level": f.level.value,
                "check": f.check,
                "object": f.about,
                "problem": f.problem,
                "mend": f.mend,
            }
            for f in findings
        ],
        "errors": errors,
        "warnings": len(findings) - errors,
    }
    if not out.print_data(output, report):
        if facts:
            out.print_table(facts.items())
            out.say()
        _print_findings(findings, output)
        found = f"{counted(errors, 'error')}, {counted(len(findings) - errors, 'warning')}"
        out.say(f"Checked {counted(len(subjects), 'Ray cluster')}: {found if findings else 'no findings'}.")
    raise typer.Exit(1 if errors else 0)


def _print_findings(findings: list["Finding"], output: out.Format) -> None:
    if findings and output is out.Format.WIDE:
        rows = ((each.level, each.check, each.about, each.problem, each.mend) for each in findings)
        out.print_table([("LEVEL", "CHECK", "OBJECT", "PROBLEM", "MEND"), *rows])
        out.say()
        return
    for about, group in itertools.groupby(findings, lambda each: each.about):
        out.print_text(about)
        for each in sorted(group, key=lambda each: each.level):
            out.print_text(f"{each.level} ({each.check}): {each.problem}.", indent=2)
            out.print_text(f"To mend: {each.mend}", indent=4, hang=0)
        out.say()
