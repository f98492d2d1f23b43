"""PyTorch's operators on Upsweep, for CPU and CUDA tensors, and a switch that routes to them."""

from upsweep.torch.bags import EmbeddingBag, embedding_bag
from upsweep.torch.embeddings import Embedding, embedding
from upsweep.torch.indexing import index_add, index_add_, index_put, index_put_
from upsweep.torch.recurrence import linear_recurrence
from upsweep.torch.routing import disable, enable, enabled, routed_calls
from upsweep.torch.segments import segment_reduce

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "disable",
    "embedding",
    "embedding_bag",
    "enable",
    "enabled",
    "index_add",
    "index_add_",
    "index_put",
    "index_put_",
    "linear_recurrence",
    "routed_calls",
    "segment_reduce",
]
