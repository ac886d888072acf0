"""The extension's ConfigMap where it is in the input already, perhaps with additions of the user's."""

from scalegate.contract import names
from scalegate.contract.fields import FieldError, dig
from scalegate.manifests.reading import Object
from scalegate.manifests.shipping import bundle


def has_additions(config_map: Object) -> bool:
    """Whether it holds more than `enable` writes, such as a label or a file."""
    plain = bundle.config_map(dig(config_map, "metadata", "namespace"))
    files = config_map.get("binaryData")
    has_only_the_zip = isinstance(files, dict) and files.keys() == {names.EXTENSION_ZIP}
    return not has_only_the_zip or config_map | {"binaryData": plain["binaryData"]} != plain


def with_new_zip(config_map: Object) -> Object:
    return config_map | {"binaryData": _files(config_map) | bundle.config_map()["binaryData"]}


def without_zip(config_map: Object) -> Object | None:
    """None unless it holds other files too."""
    others = {name: each for name, each in _files(config_map).items() if name != names.EXTENSION_ZIP}
    rest = {key: each for key, each in config_map.items() if key != "binaryData"}
    if others:
        return rest | {"binaryData": others}
    return rest if rest.get("data") else None


def _files(config_map: Object) -> Object:
    if not isinstance(files := config_map.get("binaryData") or {}, dict):
        raise FieldError("binaryData", "is not a mapping", "check the indentation")
    return files
