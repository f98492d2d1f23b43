"""Copies a wheel with some libraries changed, and a RECORD that is true of the copy."""

import base64
import csv
import hashlib
import io
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO

from upsweep.audit.errors import InputError
from upsweep.audit.terminal import progress
from upsweep.audit.wheels import CHUNK_BYTES, inflated_library, naming_damage, open_member

_RECORD = re.compile(r"[^/]+\.dist-info/RECORD")


def repack(
    original: Path, output: IO[bytes], changes: Mapping[str, Callable[[IO[bytes]], None]]
) -> None:
    """Each of `changes` is called on a temporary file that holds the member of that name."""
    with naming_damage(), zipfile.ZipFile(original) as wheel, zipfile.ZipFile(output, "w") as copy:
        record = _record_of(wheel)
        # A signature of the old RECORD would be false of the new one.
        dropped = {record.filename + suffix for suffix in ("", ".jws", ".p7s")}
        members = [member for member in wheel.infolist() if member.filename not in dropped]
        rows = io.StringIO()
        writer = csv.writer(rows, lineterminator="\n")
        for member in progress(members, "Writing", [each.file_size for each in members]):
            name = member.filename
            try:
                if name in changes:
                    with inflated_library(wheel, member) as file:
                        changes[name](file)
                        # The change was made behind the file object's buffer.
                        with open(file.fileno(), "rb", closefd=False) as fresh:
                            fresh.seek(0)
                            digest = _write(copy, member, fresh)
                else:
                    with naming_damage(), open_member(wheel, member) as stream:
                        digest = _write(copy, member, stream)
            except InputError as error:
                raise InputError(f"{original}/{name}: {error}") from error
            if not member.is_dir():
                writer.writerow([name, f"sha256={digest}", member.file_size])
        writer.writerow([record.filename, "", ""])
        copy.writestr(_like(record), rows.getvalue())


def _record_of(wheel: zipfile.ZipFile) -> zipfile.ZipInfo:
    for name, times in Counter(wheel.namelist()).items():
        if times > 1:
            raise InputError(f"{wheel.filename} holds {name} twice")
        if name.startswith("/") or ".." in name.split("/"):
            raise InputError(f"{wheel.filename} holds {name}, which lies outside the wheel")
    records = [member for member in wheel.infolist() if _RECORD.fullmatch(member.filename)]
    if len(records) != 1:
        raise InputError(f"{wheel.filename} has {len(records)} .dist-info/RECORD files, not one")
    return records[0]


def _write(copy: zipfile.ZipFile, member: zipfile.ZipInfo, stream: IO[bytes]) -> str:
    digest = hashlib.sha256()
    with copy.open(_like(member), "w") as target:
        while chunk := stream.read(CHUNK_BYTES):
            digest.update(chunk)
            target.write(chunk)
    return base64.urlsafe_b64encode(digest.digest()).rstrip(b"=").decode()


def _like(member: zipfile.ZipInfo) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(member.filename, member.date_time)
    entry.compress_type, entry.file_size = member.compress_type, member.file_size
    entry.create_system, entry.external_attr = member.create_system, member.external_attr
    return entry
