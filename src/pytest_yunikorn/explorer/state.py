"""campaign.json: the counters and coverage with which an interrupted campaign resumes."""

from pathlib import Path

import msgspec

from pytest_yunikorn.record.formats import FileType
from pytest_yunikorn.record.objects import Data

CAMPAIGN_FILE = "campaign.json"
CAMPAIGN_FORMAT = 1


class CampaignState(Data):
    """The content of campaign.json."""

    format: int
    seed: int
    subject: str
    started_count: int = msgspec.field(default=0, name="started")
    finished_count: int = msgspec.field(default=0, name="finished")
    failing_count: int = msgspec.field(default=0, name="failing")
    elapsed_seconds: float = msgspec.field(default=0, name="seconds")
    inconclusive_reasons: list[str] = msgspec.field(default_factory=list, name="doubts")
    coverage: set[str] = msgspec.field(default_factory=set, name="reached")


def load_campaign_state(file: Path) -> CampaignState:
    """Read a campaign.json. Raise `InputError` if it is corrupt or has an unsupported format."""
    return FileType(CAMPAIGN_FILE, CampaignState, CAMPAIGN_FORMAT).load(file)


def write_json_atomically(file: Path, content: Data) -> None:
    """Replace `file` with `content`, so that an interruption never leaves it truncated."""
    temporary_file = file.with_name(f".{file.name}.tmp")
    temporary_file.write_bytes(msgspec.json.encode(content))
    temporary_file.replace(file)
