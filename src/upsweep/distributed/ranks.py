"""What crosses between processes. This is the only module that calls `torch.distributed`."""

from itertools import accumulate

import numpy as np
import torch
import torch.distributed as dist

from upsweep.distributed.parts import Array, PartT, as_bytes, each, empty_like

Group = dist.ProcessGroup | None


class Ranks:
    """The members of a group. All of them must call each method, in the same order."""

    def __init__(self, group: object) -> None:
        if not dist.is_initialized():
            raise RuntimeError(
                "there is no process group: start the program with `torchrun`, and call "
                "`torch.distributed.init_process_group()` first"
            )
        if group is dist.GroupMember.NON_GROUP_MEMBER:
            raise ValueError(f"rank {dist.get_rank()} is not a member of `group`")
        if not isinstance(group, Group):
            raise TypeError(f"`group` must be a process group, not {type(group).__name__}")
        self._group = group
        self._backends = dict(pair.split(":") for pair in dist.get_backend_config(group).split(","))
        self.me: int = dist.get_rank(group)
        self.size: int = dist.get_world_size(group)
        self.device = torch.device("cpu")  # of this rank's part

    def gather_numbers(self, numbers: list[int]) -> list[list[int]]:
        """The same count of int64 from each rank, as a list for each of the numbers."""
        mine = np.array([numbers], np.int64)
        return self.gather(mine, [1] * self.size).T.tolist()

    def gather_texts(self, text: str) -> list[str]:
        mine = np.array(bytearray(text.encode()), np.uint8)
        (lengths,) = self.gather_numbers([len(mine)])
        texts = np.split(self.gather(mine, lengths), list(accumulate(lengths[:-1])))
        return [text.tobytes().decode() for text in texts]

    def gather(self, part: PartT, counts: list[int]) -> PartT:
        """Every rank's rows, joined. `counts` says how many each has."""

        def gathered(array: Array) -> Array:
            result = empty_like(array, sum(counts))
            source, target = as_bytes(array), as_bytes(result)
            if target.numel():
                # Gloo gathers only tensors of one size.
                shape = self.size, max(counts), source.shape[1]
                padded = source.new_zeros(shape[1:], device=self._sending_device(source))
                padded[: len(source)] = source
                received = list(padded.new_empty(shape))
                dist.all_gather(received, padded, self._group)
                pairs = zip(received, counts, strict=True)
                target.copy_(torch.cat([rows[:count] for rows, count in pairs]))
            return result

        return each(gathered, part)

    def counts_received(self, sent: list[int]) -> list[int]:
        """How many rows each rank has for this one."""
        ones = [1] * self.size
        return self.exchange(np.array(sent, np.int64), ones, ones).tolist()

    def exchange(self, part: PartT, sent: list[int], received: list[int]) -> PartT:
        """Sends the next `sent[r]` rows to each rank r. Gives those that came, in rank order."""

        def exchanged(array: Array) -> Array:
            result = empty_like(array, sum(received))
            source, target = as_bytes(array), as_bytes(result)
            if source.shape[1]:
                device = self._sending_device(source)
                direct = device == target.device
                staging = target if direct else torch.empty_like(target, device=device)
                dist.all_to_all_single(staging, source.to(device), received, sent, self._group)
                if not direct:
                    target.copy_(staging)
            return result

        return each(exchanged, part)

    def _sending_device(self, tensor: torch.Tensor) -> torch.device:
        """The device from which the group can send it: the host for Gloo, a GPU for NCCL."""
        if tensor.is_cuda:
            from_gpu = self._backends.get("cuda", "gloo") != "gloo"
            return tensor.device if from_gpu else torch.device("cpu")
        if "cpu" in self._backends:
            return tensor.device
        return self.device if self.device.type == "cuda" else torch.device("cuda")
