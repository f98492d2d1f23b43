"""The GPU rows. Inputs and expected results are PyTorch tensors."""

from dataclasses import replace

from benchmarks.rows import (
    Row,
    embeddings,
    gpu_segments,
    groups,
    masks,
    real_keys,
    scans,
    selection,
    sorts,
)


def per_call(row: Row, function: str, target: float) -> Row:
    peers = {name: row.peers[name] for name in ("torch", "cupy")}
    return replace(
        row, name=f"call-{function}", peers=peers, target=target, rival="torch", per_call=True
    )


ROWS = (
    *sorts.ROWS,
    *real_keys.ROWS,
    *scans.ROWS,
    *masks.ROWS,
    *selection.GPU_ROWS,
    *gpu_segments.ROWS,
    *groups.ON_GPU,
    *embeddings.ROWS,
    per_call(sorts.SORT_FLOAT32, "sort", 1.0),
    per_call(scans.scan("float32", 1.0), "scan", 1 / 1.5),
)
