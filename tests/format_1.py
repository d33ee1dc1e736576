"""The run directory and the campaign that the last release with format 1 wrote."""

import tarfile
from pathlib import Path

ARCHIVE = Path(__file__).parents[1] / "fixtures" / "format-1" / "stored.tar.xz"


def extract_format_1_files(directory):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(directory, filter="data")
    return directory
