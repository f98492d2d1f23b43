"""The rules by which `vmap` makes one call for all its samples. Importing this registers them."""

from upsweep.torch.batching import dimensions, embeddings, experts, indices, lengths

__all__ = ["dimensions", "embeddings", "experts", "indices", "lengths"]
