"""Reading kubeconfig files by kubectl's rules.

The `kubernetes` package has rules of its own, under which the same file can name another user.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import pydantic
import yaml
from pydantic import AfterValidator, Field, ValidationInfo


class LoginError(Exception):
    """What is wrong with a login. It never quotes a secret."""


def _beside_the_file(path: str, info: ValidationInfo) -> str:
    return str(Path(str(info.context), path)) if path and info.context else path


def _program(command: str, info: ValidationInfo) -> str:
    """A bare name is looked up in PATH."""
    return command if Path(command).name == command else _beside_the_file(command, info)


_File = Annotated[str, AfterValidator(_beside_the_file)]


class _Section(pydantic.BaseModel, frozen=True, alias_generator=lambda name: name.replace("_", "-")):
    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: each for key, each in value.items() if each is not None}
        return value


class _Variable(_Section, frozen=True):
    name: str = ""
    value: str = ""


class ExecPlugin(_Section, frozen=True):
    """Its values are checked when it runs: an outdated entry of another user must not stop this one."""

    api_version: str = Field("", alias="apiVersion")
    command: Annotated[str, AfterValidator(_program)] = ""
    args: list[str] = []
    env: list[_Variable] = []
    install_hint: str = Field("", alias="installHint")
    provide_cluster_info: bool = Field(False, alias="provideClusterInfo")
    interactive_mode: str = Field("", alias="interactiveMode")


class _AuthProvider(_Section, frozen=True):
    name: str = ""
    config: dict[str, str] = {}


class User(_Section, frozen=True):
    token: str = ""
    token_file: _File = Field("", alias="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: _File = ""
    client_certificate_data: str = ""
    client_key: _File = ""
    client_key_data: str = ""
    exec: ExecPlugin | None = None
    auth_provider: _AuthProvider | None = None
    as_user: str = Field("", alias="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class _Extension(_Section, frozen=True):
    name: str = ""
    extension: Any = None


class Cluster(_Section, frozen=True):
    server: str = ""
    certificate_authority: _File = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: pydantic.StrictBool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: list[_Extension] = []


class _Context(_Section, frozen=True):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Entry(_Section, frozen=True):
    """An item of `clusters`, `users` or `contexts`, which has only the part of that name."""

    name: str = ""
    cluster: Cluster = Cluster()
    user: User = User.model_validate({})
    context: _Context = _Context()


class _Config(_Section, frozen=True):
    current_context: str = ""
    clusters: list[_Entry] = []
    users: list[_Entry] = []
    contexts: list[_Entry] = []


@dataclass(frozen=True, slots=True)
class Context:
    """A context with its cluster and user looked up."""

    name: str
    cluster: Cluster
    user: User
    namespace: str = ""
    files: Sequence[Path] = ()


class _Loader(yaml.SafeLoader):
    """To kubectl, a name that looks like a date is text, and a `<<` overrides the keys above it."""

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        pairs = []
        for pair in node.value:
            single = yaml.MappingNode(node.tag, [pair])
            super().flatten_mapping(single)
            pairs += single.value
        node.value = pairs


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read_context(files: Sequence[Path], name: str | None) -> Context | None:
    """The context of this name, or else the current one; None if there is no current one.

    The first file that has an entry gives all of it. Entries of one name are never mixed.
    """
    configs = [_read(file) for file in files]
    name = name or next((each.current_context for each in configs if each.current_context), None)
    if not name:
        return None

    def find(section: str, wanted: str) -> _Entry:
        entries: list[_Entry] = [entry for config in configs for entry in getattr(config, section)]
        for entry in entries:
            if entry.name == wanted:
                return entry
        raise LoginError(f"{section} has no entry named {wanted!r}")

    context = find("contexts", name).context
    cluster = find("clusters", context.cluster).cluster
    if not cluster.server.startswith(("https://", "http://")):
        raise LoginError(f"the server of cluster {context.cluster!r} does not begin with https://")
    # Behind `kubectl proxy` there is no need for a user.
    may_lack_user = cluster.server.startswith("http://") and not any(
        entry.name == context.user for config in configs for entry in config.users
    )
    user = _Entry().user if may_lack_user else find("users", context.user).user
    return Context(name, cluster, user, context.namespace, files)


def _read(file: Path) -> _Config:
    try:
        # JSON may be indented with tabs, which PyYAML refuses.
        data = file.read_bytes()
        documents = yaml.load_all(data.replace(b"\t", b" ") if data.startswith(b"{") else data, _Loader)
        config = _Config.model_validate(next(documents, None) or {}, context=file.absolute().parent)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{file.name}:{mark.line + 1}" if mark else file.name
        raise LoginError(
            f"{place} is not valid YAML; look for a tab, a no-break space or stray text"
        ) from None
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"])) or "the file"
        problem = "should be a mapping" if first["type"] == "model_type" else first["msg"]
        raise LoginError(f"{file.name}: {field}: {problem}") from None
    for entries in config.clusters, config.users, config.contexts:
        names = sorted(entry.name for entry in entries)
        for name, following in itertools.pairwise(names):
            if name == following:
                raise LoginError(f"{file.name} has two entries named {name!r}")
    return config
