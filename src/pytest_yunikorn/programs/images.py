"""Fetches images into the cache as archives, and extracts a program from one."""

import base64
import hashlib
import json
import shutil
import tarfile
import tempfile
from pathlib import Path

from pytest_yunikorn.errors import DownloadError, SetupError
from pytest_yunikorn.programs import tools
from pytest_yunikorn.programs.archives import copy_without_oci_index
from pytest_yunikorn.programs.cache import get_cache_entry
from pytest_yunikorn.programs.container_engine import run_engine
from pytest_yunikorn.programs.process_group import run_command
from pytest_yunikorn.settings import Settings

SLEEP_IMAGE = "busybox:1.35"


def get_mirrored_name(image: str, settings: Settings) -> str:
    """Return the name of a Docker Hub `image` on the mirror, if `settings` has one. Other names are unchanged."""
    if not settings.registry_address:
        return image
    repository = image.removeprefix("docker.io/")
    first_component, separator, _ = repository.partition("/")
    if not separator:
        # Clients add this namespace only for Docker Hub itself.
        return f"{settings.registry_address}/library/{repository}"
    if "." in first_component or ":" in first_component or first_component == "localhost":
        return image
    return f"{settings.registry_address}/{repository}"


def get_sleep_image(settings: Settings) -> str:
    """Return the image of sleep pods, which the nodes pull."""
    return get_mirrored_name(SLEEP_IMAGE, settings)


def fetch_image_archive(image: str, settings: Settings, *, tag_is_immutable: bool) -> Path:
    """Return the archive of `image`. A mutable tag is resolved in the container engine first, then in its registry."""
    if tag_is_immutable or "@sha256:" in image:
        return _pull_image(image, "", settings)
    try:
        image_id = run_engine("image", "inspect", "--format={{.Id}}", "--", image)
    except (SetupError, FileNotFoundError):
        return _pull_image(image, _run_crane("digest", image, settings), settings)

    def save_image(directory: Path) -> None:
        saved_archive = directory / "saved.tar"
        run_engine("save", "--output", str(saved_archive), "--", image)
        copy_without_oci_index(saved_archive, directory / "image.tar")
        saved_archive.unlink()

    entry_name = _get_entry_name(image, f"engine {image_id}")
    return get_cache_entry(entry_name, f"exporting {image}", save_image) / "image.tar"


def extract_program(archive: Path, name: str) -> Path:
    """Return a cached copy of the file /`name` of the image in `archive`."""

    def extract(directory: Path) -> None:
        file_system = directory / "files.tar"
        with archive.open("rb") as image:
            run_command(tools.get_crane(), "export", "-", file_system, stdin=image)
        with tarfile.open(file_system) as tar:
            members = [member for member in tar if member.isfile() and member.name.lstrip("./") == name]
            if not members:
                raise SetupError(f"The image has no /{name}, so it is not a YuniKorn image.")
            content = tar.extractfile(members[0])
            assert content
            with (directory / name).open("wb") as program:
                shutil.copyfileobj(content, program)
        (directory / name).chmod(0o755)
        file_system.unlink()

    return get_cache_entry(f"{archive.parent.name}-{name}", f"extracting {name} from its image", extract) / name


def _pull_image(image: str, digest: str, settings: Settings) -> Path:
    def pull(directory: Path) -> None:
        _run_crane("pull", image, settings, directory / "image.tar")

    return get_cache_entry(_get_entry_name(image, digest), f"fetching {image}", pull) / "image.tar"


def _run_crane(subcommand: str, image: str, settings: Settings, *arguments: Path) -> str:
    """crane verifies every digest. It authenticates with the mirror's credentials, or those of `docker login`."""
    crane = tools.get_crane()
    platform_flag = f"--platform=linux/{tools.get_architecture()}"
    with tempfile.TemporaryDirectory() as config_directory:
        env = {}
        mirror_host = settings.registry_address.partition("/")[0]
        if settings.registry_credentials and image.startswith(f"{mirror_host}/"):
            auth = base64.b64encode(settings.registry_credentials.encode()).decode()
            Path(config_directory, "config.json").write_text(json.dumps({"auths": {mirror_host: {"auth": auth}}}))
            env["DOCKER_CONFIG"] = config_directory
        try:
            return run_command(crane, subcommand, platform_flag, "--", image, *arguments, env=env)
        except SetupError as error:
            cause = str(error).splitlines()[-1].rpartition("Error: ")[2]
            raise DownloadError(
                f"{image} could not be downloaded: {cause}\n"
                "Use `docker login` if access was denied, a mirror (--yunikorn-registry HOST), a scheduler program "
                "(--yunikorn PATH), or the embedded core without the k8shim (--yunikorn core)."
            ) from None


def _get_entry_name(image: str, content_id: str) -> str:
    return "image-" + hashlib.sha256(f"{image} {content_id} {tools.get_architecture()}".encode()).hexdigest()[:16]
