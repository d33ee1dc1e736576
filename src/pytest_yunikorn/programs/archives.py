"""Image archives in the format of `docker save`, which `kind load image-archive` reads."""

import hashlib
import io
import json
import tarfile
from pathlib import Path

from pytest_yunikorn.errors import SetupError
from pytest_yunikorn.programs.tools import get_architecture


def read_image_tag(archive: Path) -> str:
    """Return the name that the image has once `archive` is loaded. crane tags an image that it pulled by digest."""
    with tarfile.open(archive) as tar:
        manifest = tar.extractfile("manifest.json")
        assert manifest
        tags = json.load(manifest)[0]["RepoTags"]
    if not tags:
        raise SetupError("The image has no tag, which kind needs: specify it by a tag.")
    return str(tags[0])


def copy_without_oci_index(source: Path, destination: Path) -> None:
    """Copy an archive so that only its manifest.json, which describes one platform, is left to import from.

    With Docker's containerd image store, the OCI index lists platforms that were never pulled. `kind load` imports
    all platforms and fails on the missing blobs (kind issue 3795).
    """
    with tarfile.open(source) as source_tar, tarfile.open(destination, "w") as destination_tar:
        for member in source_tar:
            if member.name not in ("index.json", "oci-layout"):
                destination_tar.addfile(member, source_tar.extractfile(member) if member.isfile() else None)


def write_program_image(archive: Path, tag: str, program: Path, name: str) -> None:
    """Write to `archive` the image `tag`, whose only file and entry point is `program` at /`name`."""
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as layer_tar:
        _add_file(layer_tar, name, program.read_bytes())
    config = {
        "os": "linux",
        "architecture": get_architecture(),
        "config": {"Entrypoint": [f"/{name}"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer.getvalue()).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]
    with tarfile.open(archive, "w") as tar:
        _add_file(tar, "layer.tar", layer.getvalue())
        _add_file(tar, "config.json", json.dumps(config).encode())
        _add_file(tar, "manifest.json", json.dumps(manifest).encode())


def _add_file(tar: tarfile.TarFile, name: str, content: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size = len(content)
    member.mode = 0o755
    tar.addfile(member, io.BytesIO(content))
