"""Sort a log that is spread over several processes, and learn where each entry now stands.

    torchrun --standalone --nproc-per-node 2 examples/distributed_sort.py

The parts differ in length and one user wrote half the log, yet the sorted parts are even. NumPy
checks them against a sort of the whole. It runs on GPUs if there is one for each process.
"""

import os

import numpy as np
import torch
import torch.distributed as dist

import upsweep.distributed as upd


def sort_log(users, times):
    """This rank's range of the log sorted by user, and the position at which it starts."""
    users, times = upd.sort_by_key(users, times)  # stable, so each user's times stay in order
    start = upd.scan(times.new_tensor([len(times)]), exclusive=True)
    return users, times, int(start)


def main():
    on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    if on_gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    device = "cuda" if on_gpus else "cpu"
    dist.init_process_group("nccl" if on_gpus else "gloo")
    rank, size = dist.get_rank(), dist.get_world_size()

    # Every rank makes up the whole log, to check against, but passes on only its own part.
    n = 1_000_000
    log = np.stack([np.random.default_rng(0).zipf(1.7, n), np.arange(n)])
    part = log[:, n * rank**2 // size**2 : n * (rank + 1) ** 2 // size**2]

    users, times, start = sort_log(*torch.tensor(part, device=device))

    expected = log[:, np.argsort(log[0], stable=True)][:, start : start + len(users)]
    np.testing.assert_array_equal(torch.stack([users, times]).cpu(), expected)
    print(f"Rank {rank} gave {part.shape[1]:,} and got {len(users):,} on {device}, as with NumPy")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
