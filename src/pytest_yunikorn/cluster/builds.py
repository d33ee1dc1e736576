"""Identifies a build of YuniKorn, and prepares another one to replace the running scheduler."""

import dataclasses
from dataclasses import dataclass

from pytest_yunikorn.cluster.backend import Backend
from pytest_yunikorn.cluster.services import Service
from pytest_yunikorn.programs.progress import report_notice
from pytest_yunikorn.programs.yunikorn import YuniKorn, resolve_yunikorn
from pytest_yunikorn.record.model import SystemUnderTest
from pytest_yunikorn.settings import Settings, check_release, format_newer_release_notice, parse_release


@dataclass(frozen=True)
class SchedulerBuild:
    """A build that is ready to start as `service`. `settings.yunikorn` is its name."""

    settings: Settings
    yunikorn: YuniKorn
    service: Service


def prepare_build(backend: Backend, source: str) -> SchedulerBuild:
    """Fetch `source`, which is any value of --yunikorn, without affecting the running scheduler."""
    settings = backend.settings
    yunikorn = backend.yunikorn
    if source != settings.yunikorn:
        # --yunikorn-version describes only the original build.
        settings = dataclasses.replace(settings, yunikorn=source, yunikorn_version="")
        yunikorn = resolve_yunikorn(settings)
    backend.prepare_component(yunikorn.scheduler)
    return SchedulerBuild(settings, yunikorn, backend.create_service(yunikorn.scheduler))


def fetch_reported_release(backend: Backend) -> str:
    """Return the release that the running scheduler reports, or ""."""
    build_information = backend.rest.get("clusters")[0]["rmBuildInformation"][0]
    return parse_release(build_information.get("buildVersion", ""))


def describe_build(backend: Backend, settings: Settings, yunikorn: YuniKorn, reported_release: str) -> SystemUnderTest:
    """Describe `yunikorn`, which `settings` selects. `reported_release` takes precedence over --yunikorn-version."""
    version = reported_release or yunikorn.version or settings.yunikorn_version
    if notice := format_newer_release_notice(version):
        report_notice(notice)
    release = check_release(version, "The scheduler's build information")
    source = "as installed" if backend.has_external_workloads else settings.yunikorn
    return SystemUnderTest(source, release, yunikorn.has_shim, backend.name, backend.kubernetes)
