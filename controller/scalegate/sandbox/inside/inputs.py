"""What a container is given: its environment and its volumes."""

import base64
import re
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from scalegate.errors import UserError
from scalegate.sandbox.inside.api import Api, Object

_TOKEN_SECONDS = 7 * 24 * 3600  # so that it never needs renewing


def expand(text: str, env: Mapping[str, str]) -> str:
    """Kubernetes' `$(VAR)`: an unknown name stays as it is, and `$$` is one dollar."""
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda at: "$" if at[0] == "$$" else env.get(at[1], at[0]), text)


def field_of(pod: Object, path: str) -> str:
    if keyed := re.fullmatch(r"metadata\.(labels|annotations)\['(.*)'\]", path):
        return str(pod["metadata"].get(keyed[1], {}).get(keyed[2], ""))
    part, _, name = path.partition(".")
    return str(pod[part].get(name, ""))


def write_volume(folder: Path, files: Mapping[str, bytes]) -> None:
    """Swaps in all files at once, behind the `..data` link, as the kubelet does."""
    folder.mkdir(parents=True, exist_ok=True)
    fresh = Path(tempfile.mkdtemp(prefix="..", dir=folder))
    for name, content in files.items():
        (fresh / name).parent.mkdir(parents=True, exist_ok=True)
        (fresh / name).write_bytes(content)
    (folder / "..next").symlink_to(fresh.name)
    (folder / "..next").replace(folder / "..data")
    wanted = {entry.name for entry in fresh.iterdir()}
    for entry in list(folder.iterdir()):
        if entry.name not in (*wanted, "..data", fresh.name):
            entry.unlink() if entry.is_symlink() else shutil.rmtree(entry)
    for name in wanted:
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")


def sources_of(volume: Object) -> list[Object]:
    sources: list[Object] = volume.get("projected", {}).get("sources", [volume])
    return sources


class Inputs:
    """Raises UserError while something that the pod requires is missing."""

    def __init__(self, api: Api, pod: Object) -> None:
        self._api = api
        self._pod = pod
        self._namespace = f"namespaces/{pod['metadata']['namespace']}"

    async def _data(self, kind: str, reference: Object) -> dict[str, bytes]:
        name = reference.get("name") or reference["secretName"]
        found = await self._api.call("GET", f"{self._namespace}/{kind.lower()}s/{name}")
        if found is None and not reference.get("optional"):
            raise UserError(f'{kind} "{name}" not found')
        found = found or {}
        text = found.get("data", {}) if kind == "configMap" else {}
        coded = found.get("binaryData" if kind == "configMap" else "data", {})
        return {k: v.encode() for k, v in text.items()} | {k: base64.b64decode(v) for k, v in coded.items()}

    async def env(self, container: Object, base: Mapping[str, str]) -> dict[str, str]:
        env = dict(base)
        for source in container.get("envFrom", []):
            kind = "secret" if "secretRef" in source else "configMap"
            data = await self._data(kind, source[f"{kind}Ref"])
            env |= {source.get("prefix", "") + key: value.decode() for key, value in data.items()}
        for entry in container.get("env", []):
            source = entry.get("valueFrom")
            value = await self._value(source) if source else expand(entry.get("value", ""), env)
            if value is not None:
                env[entry["name"]] = value
        return env

    async def _value(self, source: Object) -> str | None:
        if "fieldRef" in source:
            return field_of(self._pod, source["fieldRef"]["fieldPath"])
        for kind in ("secret", "configMap"):
            if reference := source.get(f"{kind}KeyRef"):
                value = (await self._data(kind, reference)).get(reference["key"])
                if value is None and not reference.get("optional"):
                    raise UserError(f'{kind} "{reference["name"]}" has no key "{reference["key"]}"')
                return None if value is None else value.decode()
        return None

    async def files(self, volume: Object) -> dict[str, bytes]:
        """Empty for an emptyDir, and for the kinds of volume that the sandbox lacks."""
        files: dict[str, bytes] = {}
        for source in sources_of(volume):
            for kind in source.keys() & {"secret", "configMap"}:
                data = await self._data(kind, source[kind])
                items = source[kind].get("items") or [{"key": key, "path": key} for key in data]
                files |= {item["path"]: data[item["key"]] for item in items if item["key"] in data}
            for item in source.get("downwardAPI", {}).get("items", []):
                if "fieldRef" in item:
                    files[item["path"]] = field_of(self._pod, item["fieldRef"]["fieldPath"]).encode()
            if token := source.get("serviceAccountToken"):
                files[token["path"]] = await self._token(token.get("audience"))
        return files

    async def _token(self, audience: str | None) -> bytes:
        account = self._pod["spec"]["serviceAccountName"]
        spec = {"expirationSeconds": _TOKEN_SECONDS, "audiences": [audience] if audience else []}
        answer = await self._api.call(
            "POST", f"{self._namespace}/serviceaccounts/{account}/token", {"spec": spec}
        )
        if answer is None:
            raise UserError(f'serviceaccount "{account}" not found')
        return str(answer["status"]["token"]).encode()
