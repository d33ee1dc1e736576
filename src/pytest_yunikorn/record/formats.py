"""Loads stored JSON files. Each file type has its own format version, which is checked on load."""

from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from pytest_yunikorn.errors import InputError
from pytest_yunikorn.record.files import read_bytes
from pytest_yunikorn.record.migration import MIGRATIONS

T = TypeVar("T")


class _Header(msgspec.Struct):
    format: int


@dataclass(frozen=True)
class FileType(Generic[T]):
    """A stored file: its usual name, the struct that it holds, and the format version that this release writes."""

    name: str
    struct: type[T]
    format: int

    def load(self, file: Path) -> T:
        """Read `file`, migrating it if it has an older format."""
        content = read_bytes(str(file))
        migrations = MIGRATIONS.get(self.name, {})
        try:
            stored_format = msgspec.json.decode(content, type=_Header).format
            if stored_format == self.format:
                return msgspec.json.decode(content, type=self.struct)
            if stored_format not in migrations:
                raise InputError(
                    f"{file} has format {stored_format}, and this release reads up to {self.format}: upgrade it."
                )
            document = msgspec.json.decode(content)
            for version in range(stored_format, self.format):
                document = migrations[version](document)
            return msgspec.convert(document, self.struct)
        # A migration raises the built-in errors on a document that lacks the structure of its format.
        except (msgspec.DecodeError, RecursionError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"{file} is truncated or corrupt: {error}") from None
