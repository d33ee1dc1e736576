"""The package's exception classes. Each message is written to be shown without a traceback."""


class HarnessError(Exception):
    """The base class of every error that this package reports with its own message."""


class SetupError(HarnessError):
    """An option is invalid, or a program cannot be fetched or started. The message gives the cause and the remedy."""


class DownloadError(SetupError):
    """An image could not be fetched from its registry."""


class InputError(HarnessError):
    """An input file is missing, malformed or incomplete."""


class ClusterError(HarnessError):
    """A cluster component other than the scheduler exited, timed out or rejected a request."""


class Unsupported(HarnessError):
    """This cluster or this YuniKorn build lacks a feature that the test needs. pytest skips the test."""


class Inconclusive(HarnessError):
    """The run shows neither that the oracles hold nor that they are violated."""


class WaitTimeout(HarnessError):
    """An awaited condition was still false at its timeout."""
