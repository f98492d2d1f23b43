"""Reads the libraries that were found, and names those that cannot be read."""

from upsweep.audit.elf import ElfFile
from upsweep.audit.errors import InputError, NotALibrary, Skipped, cause
from upsweep.audit.library import Library, read_library
from upsweep.audit.process import Process
from upsweep.audit.sources import Source, Sources
from upsweep.audit.terminal import progress


def read_libraries(sources: Sources, process: Process | None = None) -> list[Library]:
    found = progress(sources.found, "Reading", [each.size for each in sources.found])
    read = (read_library_of(source, sources.skipped, process) for source in found)
    libraries = list(filter(None, read))
    if process:
        process.name_owners()
    sources.refuse_empty_folders()
    return libraries


def read_library_of(
    source: Source, skipped: list[Skipped], process: Process | None = None
) -> Library | None:
    library = None
    try:
        with source.open() as stream:
            file = ElfFile(stream)
            library = read_library(source, file)
            if process:
                process.bind(library, file)
    except (InputError, OSError) as error:
        unreadable = source.named or not isinstance(error, NotALibrary)
        skipped.append(Skipped(source.label, cause(error), unreadable))
    return library
