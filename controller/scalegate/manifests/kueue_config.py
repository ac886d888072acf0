"""Kueue's Configuration, from its own file or from the ConfigMap that holds it."""

from dataclasses import replace
from pathlib import Path

from scalegate.contract.fields import FieldError, dig
from scalegate.errors import UserError
from scalegate.manifests.reading import parse_documents, read_documents
from scalegate.model.cost_rules import KueueConfig
from scalegate.model.parsing import parse

_KEY = "controller_manager_config.yaml"


def read_kueue_config(path: Path) -> KueueConfig:
    documents = list(read_documents([str(path)]))
    for document in documents:
        value = document.value
        if isinstance(text := dig(value, "data", _KEY), str):
            documents += parse_documents(text, f"{path}: {_KEY}")
        elif isinstance(items := dig(value, "items"), list):
            documents += [replace(document, value=item) for item in items]
        elif dig(value, "kind") == "Configuration" or isinstance(dig(value, "resources"), dict):
            try:
                return parse(KueueConfig, value)
            except FieldError as error:
                raise UserError(f"{document.source}: Configuration: {error}") from None
    raise UserError(f"{path} holds no Kueue Configuration; pass that, or the ConfigMap kueue-manager-config")
