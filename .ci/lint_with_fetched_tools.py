"""Runs go vet and actionlint from the cache of programs, so that they need not be installed."""

import sys
from pathlib import Path

from pytest_yunikorn.errors import SetupError
from pytest_yunikorn.programs import tools
from pytest_yunikorn.programs.process_group import run_command

try:
    tools.run_go("vet", "./...", cwd=tools.EMBEDDED_SOURCE)
    tools.run_go("vet", "./...", cwd=Path("benchmarks/mutation"))
    print(run_command(tools.fetch_conda_package("actionlint", "1.7") / "actionlint", "-oneline"), end="")
except SetupError as error:
    sys.exit(str(error))
print("go vet and actionlint found nothing")
