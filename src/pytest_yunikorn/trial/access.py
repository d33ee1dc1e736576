"""Tells a person how to reach a running cluster and its scheduler."""

import shlex

from pytest_yunikorn.cluster.backend import Backend
from pytest_yunikorn.cluster.services import AdoptedProcess, Process
from pytest_yunikorn.cluster.shared_scheduler import SharedProcess, write_shared_kubeconfig


def format_access_lines(backend: Backend) -> list[str]:
    """Return the kubeconfig, the REST and pprof addresses, the log and, for a local scheduler, its process id."""
    service = backend.scheduler.service
    log_path = str(service.log_path) if isinstance(service, Process | AdoptedProcess | SharedProcess) else ""
    kubeconfig = backend.kubeconfig
    if not backend.has_external_workloads:
        kubeconfig = write_shared_kubeconfig(backend, log_path)
    lines = [
        f"kubeconfig: {kubeconfig}",
        f"REST: {backend.rest.address}",
        f"pprof: {backend.rest.address}/debug/pprof/",
    ]
    if log_path:
        lines.append(f"scheduler log: {log_path}")
    else:
        namespace = backend.config.namespace
        lines.append(f"scheduler log: kubectl --kubeconfig {kubeconfig} logs -n {namespace} {service.name}")
    if isinstance(service, Process | AdoptedProcess) and not service.get_exit_state():
        lines.append(f"scheduler pid: {service.pid}")
        lines.append(f"debugger: dlv attach {service.pid}")
    lines.append(f"check: {shlex.join(['yunikorn-e2e', 'check', f'--kubeconfig={kubeconfig}'])}")
    return lines
