import jax
from upsweep.arrays.buffer import HOST
def first_ordinal(): return None
def device_of(b): return HOST if b.__dlpack_device__()[0]==1 else b.__dlpack_device__()[1]
