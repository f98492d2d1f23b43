"""Reads what an installer has recorded in a `.dist-info` folder."""

import csv
import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from upsweep.audit.errors import InputError
from upsweep.audit.files import read_regular


class Checkout(NamedTuple):
    folder: Path
    editable: bool


def checkout_of(distribution: Path) -> Checkout | None:
    """The local project that it was installed from, if any."""
    with suppress(OSError, InputError, ValueError):
        match json.loads(read_regular(distribution / "direct_url.json")):
            case {"url": str(url), "dir_info": dict(details)}:
                return Checkout(Path(unquote(urlsplit(url).path)), bool(details.get("editable")))
    return None


def recorded_files(distribution: Path, extension: str) -> list[str]:
    record = distribution / "RECORD"
    try:
        lines = record.read_text("utf-8", "replace").splitlines() if record.is_file() else []
        return [row[0] for row in csv.reader(line for line in lines if extension in line)]
    except (OSError, csv.Error):
        return []  # its libraries then count as separate builds, which hides nothing
