"""Rules for expert routing. The samples' rows lie end to end, and their slots are shifted."""

import torch

from upsweep.torch.batching.batch import Batch, Batched, merged, rule_for
from upsweep.torch.experts import row_count, spread


@rule_for("moe_permute")
def _(batch: Batch) -> Batched:
    """Each sample has experts of its own. Rows of no width give the slots, without moving data."""
    x, number = batch.full("x"), batch["num_experts"]
    experts = batch.shifted("experts", number, "skip")
    _, offsets, slots = batch.call(
        x=x.detach()[..., :0], experts=experts, num_experts=batch.size * number
    )
    numbers, dtype = batch.numbers(slots), batch["experts"].dtype
    firsts = offsets[numbers * number]
    slots = torch.where(slots < 0, -1, slots - firsts)
    ends = numbers.view(-1, 1) * number + torch.arange(number + 1, device=x.device)
    offsets = offsets[ends] - firsts.view(-1, 1)

    count = row_count(experts.shape[1:].numel(), number, batch["align"], batch["capacity"])
    places = torch.where(slots < 0, -1, slots + numbers * count)
    rows = spread.overload(x, places, None, batch.size * count)
    return (batch.split(rows, 0, count), offsets.to(dtype), slots.to(dtype)), 0


@rule_for("moe_unpermute", "moe_dots")
def _(batch: Batch) -> Batched:
    """Rows that the samples share are copied, or two slots would name one row."""
    rows = batch.full("rows")
    changes = {"rows": merged(rows), "slots": batch.shifted("slots", rows.shape[1], "skip")}
    return batch.call(**batch.tensors() | changes), 0


@rule_for("moe_spread")
def _(batch: Batch) -> Batched:
    count = batch["count"]
    changes = {"slots": batch.shifted("slots", count, "skip"), "count": batch.size * count}
    return batch.split(batch.call(**batch.tensors() | changes), 0, count), 0
