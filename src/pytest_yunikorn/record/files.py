"""Reads state dumps and kubectl's output in the forms in which users save them."""

import gzip
import io
import json
import re
import sys
import zlib
from pathlib import Path
from typing import Any

import msgspec

from pytest_yunikorn.errors import InputError
from pytest_yunikorn.record.dump import ClusterInfo, Dump, decode_dump
from pytest_yunikorn.record.objects import Data, Node, Pod
from pytest_yunikorn.record.validation import KUBECTL_COMMAND, require_complete_dump
from pytest_yunikorn.settings import check_release

# A dump of 100,000 pods is about 420 MB. Loading YAML takes fifty times its size in memory.
MAX_BYTES = 2**30
MAX_YAML_BYTES = 2**26
MAX_DEPTH = 100


class _TypedObject(Data):
    kind: str = ""


class _ListMetadata(Data):
    continue_token: str = msgspec.field(default="", name="continue")


class _Document(_TypedObject):
    """The fields that distinguish a Kubernetes object, a list, a state dump and a saved error."""

    items: list[msgspec.Raw] | None = None
    metadata: _ListMetadata | None = None
    partitions: msgspec.Raw = msgspec.Raw()
    cluster_info: list[ClusterInfo] = []
    message: str = ""


def read_bytes(name: str) -> bytes:
    """Return the content of the file `name`, or of standard input for "-", decompressed if it is gzip."""
    size_error = InputError(f"{name} is larger than the limit of {MAX_BYTES >> 20} MiB")
    try:
        if name != "-" and Path(name).stat().st_size > MAX_BYTES:
            raise size_error
        with sys.stdin.buffer if name == "-" else open(name, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise size_error
        if not content.startswith(b"\x1f\x8b"):
            return content
        with gzip.open(io.BytesIO(content)) as gzip_file:
            # Seeking measures the decompressed size without holding it in memory.
            if gzip_file.seek(MAX_BYTES + 1) > MAX_BYTES:
                raise size_error
        return gzip.decompress(content)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{name} is a truncated or corrupt gzip file: {error}") from None
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror}") from None


def read_text(name: str) -> str:
    """Return the text of the file `name`. See `read_bytes` and `decode_text`."""
    return decode_text(name, read_bytes(name))


def decode_text(name: str, content: bytes) -> str:
    """Decode the `content` of the input `name`. Raise `InputError` if it is empty, a web page or an error message."""
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise InputError(f"{name} is not text, or is truncated: {error.reason} at byte {error.start}") from None
    prefix = text[:2000].strip()
    if not prefix:
        raise InputError(f"{name} is empty.")
    if re.search(r"\A(<|HTTP/)(?s:.*)(Moved Permanently|\b30[1278]\b)", prefix):
        raise InputError(f"{name} is an HTTP redirect. Fetch /debug/fullstatedump, or use `curl -L`.")
    if re.match(r"<|HTTP/|\d{3} |[Ee]rror\b", prefix):
        raise InputError(f"{name} is a web page or an error message: it begins {prefix[:80]!r}")
    return text


def _build_decode_error(name: str, error: Exception) -> InputError:
    if isinstance(error, RecursionError):
        return InputError(f"{name} is nested deeper than the limit of {MAX_DEPTH} levels")
    if "truncated" in str(error):
        return InputError(f"{name} is truncated: it ends in the middle of its JSON")
    return InputError(f"{name} is malformed: {error}")


def parse_dump(name: str, text: str) -> Dump:
    """Parse the `text` of the input `name`. Raise `InputError` unless it is a complete dump of a supported release."""
    if re.match(r"\s*(---\s*)?apiVersion:", text):
        raise _build_swapped_error(name)
    try:
        try:
            dump = decode_dump(text)
        except msgspec.ValidationError:
            _reject_other_document(name, text)
            raise
    except (msgspec.DecodeError, RecursionError) as error:
        raise _build_decode_error(name, error) from None
    check_release(dump.version, name)
    require_complete_dump(name, dump)
    return dump


def _build_swapped_error(name: str) -> InputError:
    return InputError(f"{name} holds Kubernetes objects. The state dump comes first, and they follow --objects.")


def _reject_other_document(name: str, text: str) -> None:
    """Raise an `InputError` that says what `text` is, unless it is a dump of a supported release."""
    document = msgspec.json.decode(text, type=_Document | list[Any])
    if isinstance(document, _Document):
        if document.message:
            raise InputError(f"{name} is an error response, not a state dump: {document.message[:200]}")
        if document.kind:
            raise _build_swapped_error(name)
        # The fields of older releases have other types.
        check_release(Dump(timestamp=0, cluster_info=document.cluster_info).version, name)
        if document.partitions:
            return
    raise InputError(f"{name} is not a full state dump: fetch /debug/fullstatedump.")


def require_loadable_yaml(name: str, text: str, limit: int) -> None:
    """Raise `InputError` if `text` exceeds `limit` bytes, uses an alias, or is nested deeper than `MAX_DEPTH`."""
    import yaml  # It is slow to import, and most inputs are JSON.

    if len(text) > limit:
        raise InputError(f"{name} is larger than the limit of {limit >> 20} MiB for such YAML")
    depth = 0
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        elif isinstance(event, yaml.AliasEvent):
            raise InputError(f"{name} uses a YAML alias: write the value out")
        if depth > MAX_DEPTH:
            raise _build_decode_error(name, RecursionError())


def _convert_yaml_to_json(name: str, text: str) -> list[bytes]:
    """Return each YAML document in `text` as JSON."""
    import yaml

    class KubectlLoader(yaml.CSafeLoader):
        """Reads as strings the scalars that kubectl leaves unquoted and YAML 1.1 gives a type: `=`, `<<` and dates."""

    for tag in "value", "merge", "timestamp":
        KubectlLoader.add_constructor(f"tag:yaml.org,2002:{tag}", lambda _, node: str(node.value))
    try:
        require_loadable_yaml(name, text, MAX_YAML_BYTES)
        documents = [document for document in yaml.load_all(text, KubectlLoader) if document is not None]
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{name} is malformed or truncated: {' '.join(str(error).split())}") from None
    if not all(isinstance(document, dict) for document in documents):
        raise InputError(f"{name} is neither JSON nor YAML objects: use `{KUBECTL_COMMAND}`")
    try:
        return [msgspec.json.encode(document) for document in documents]
    except TypeError:
        raise InputError(f"{name} has a YAML key that is not a string, such as `true:` or `null:`. Quote it.") from None


def read_objects(name: str) -> list[Pod | Node]:
    """Return the pods and nodes in the JSON or YAML file `name`. Other kinds are ignored."""
    text = read_text(name)
    try:
        if re.match(r"\s*[{\[]", text):
            return _decode_objects(name, text)
        return [item for document in _convert_yaml_to_json(name, text) for item in _decode_objects(name, document)]
    except (msgspec.DecodeError, RecursionError) as error:
        raise _build_decode_error(name, error) from None


def _decode_objects(name: str, content: str | bytes) -> list[Pod | Node]:
    document = msgspec.json.decode(content, type=_Document)
    if document.partitions:
        raise InputError(f"{name} is a state dump. It comes first, and the objects follow --objects.")
    if document.kind == "Status":
        raise InputError(f"{name} is an error response of the API server: {document.message[:200]}")
    if not document.kind:
        # kubectl sorts the keys, so a list's kind follows its items.
        raise InputError(f"{name} is truncated, or is not Kubernetes objects: it has no kind")
    if document.metadata and document.metadata.continue_token:
        raise InputError(f"{name} is only one page of a list: use `{KUBECTL_COMMAND}`")
    items = (document.items or []) if document.kind.endswith("List") else [content]
    objects: list[Pod | Node] = []
    for index, item in enumerate(items):
        try:
            # The items of a PodList or NodeList have no kind of their own.
            kind = msgspec.json.decode(item, type=_TypedObject).kind or document.kind.removesuffix("List")
            if kind == "Pod":
                objects.append(msgspec.json.decode(item, type=Pod))
            elif kind == "Node":
                objects.append(msgspec.json.decode(item, type=Node))
            elif kind.lower() in ("pod", "node") or not re.fullmatch(r"[A-Z][A-Za-z0-9]*", kind):
                # Skipping a misspelled pod would make it look deleted.
                raise InputError(f"{name} has the invalid kind {kind!r} in items[{index}]")
        except msgspec.ValidationError as error:
            raise InputError(f"{name} is malformed in items[{index}]: {error}") from None
    return objects
