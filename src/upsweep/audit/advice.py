"""The words of a finding: what goes wrong, and a remedy that holds for that case."""

from upsweep.audit.catalog import is_cub_cache, is_ptx_cache
from upsweep.audit.mangling import cub_build, cub_wrapper, is_cub, scope_of

IF_SCOPED = (
    " That takes a common lookup scope (RTLD_GLOBAL, or one file that loads both), and these files"
    " show none."
)
BY_LINKING = (
    " That takes a common lookup scope, which they have when one pulls in the other, when a third"
    " file links both, or under RTLD_GLOBAL."
)
SIZES_DIFFER = " Its size differs between them, so one can also write past its end."
VALUES_DIFFER = " Its initial value differs between them."
BUILDS_DIFFER = " They were built with different CUB versions, or for different architectures."
THROUGH_ACCESSOR = (
    " The static itself is private, but the weak function that returns it is exported, and one"
    " library calls the other's."
)
INTERPOSED_KERNEL = (
    "One library's weak kernel stubs and launchers stand in for the other's, which then runs code"
    " built for other architectures or from another CUB."
)
LATENT_GUARD = (
    "The guard is exported without its data. Beside another library that exports the same guard,"
    " whichever runs second will skip the initialisation and read zeros."
)
LATENT_CACHE = (
    "The cache is exported, and any other library that defines it under this name will share it."
)
DUPLICATE_RUNTIME = (
    "Two copies of libstdc++ merge their locale identifiers but keep their own facet tables, so"
    " streams and std::regex can call the wrong facet and crash."
)
SYSTEM_RUNTIME = " The other copy is the system's libstdc++.so.6, which audited libraries need."
LATENT_RUNTIME = (
    "It exports its own copy of libstdc++, whose locale identifiers will merge with those of any"
    " other copy in the process."
)
RUNTIME_REMEDY = (
    "Link to the system's libstdc++ and bundle none, or keep a static copy private with"
    " -Wl,--exclude-libs,ALL."
)


def split_guard(symbol: str) -> str:
    problem = (
        "The guard is shared and the data is not, so whichever library runs second skips the"
        " initialisation and reads zeros."
    )
    if is_cub(symbol) and scope_of(symbol)[-1].startswith("DeviceCount"):
        problem += " CUB then sees no device and asks for 0 bytes of scratch."
    return problem


def shared_cache(symbol: str) -> str:
    if not is_ptx_cache(symbol):
        return "They use one copy of this static, so each reads what the other stored."
    problem = (
        "The first library to run stores the PTX version it was built for. The other reads it,"
        " and can pick a tuning that its kernels do not have."
    )
    if (build := cub_build(symbol)) and build.architectures:
        problem += " Here the name gives both the same architectures, so the values may agree."
    return problem


def rebuild(symbol: str, *, alone: bool = False) -> str:
    remedy = (
        f"Relink {'it' if alone else 'all but one'} with a version script ending in `local: *;`"
    )
    wrapper = cub_wrapper(symbol)
    if wrapper is None:
        return (
            f"{remedy}, or rebuild with -fvisibility=hidden unless the header forces default"
            " visibility."
        )
    if wrapper:
        return f"{remedy}, or rebuild with a wrapped namespace that, unlike {wrapper}, is unique."
    return (
        f"{remedy}, or rebuild with -DTHRUST_CUB_WRAPPED_NAMESPACE=<a unique name> (CUB 1.13.1 or"
        " later)."
    )


def rebuild_or_isolate(symbol: str, *, accessor_exported: bool, alone: bool = False) -> str:
    target = "FILE -o COPY" if alone or is_cub_cache(symbol) else "FILE -o COPY --hide NAME"
    limit = ", which holds only outside a common lookup scope" if accessor_exported else ""
    return f"{rebuild(symbol, alone=alone)} Without the source: `upsweep isolate {target}`{limit}."
