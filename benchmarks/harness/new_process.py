"""Prints the seconds of `import upsweep` and of the first sort."""

import sys
import time

import numpy as np


def main(device: str, n: int) -> None:
    x = keys = np.random.default_rng(0).standard_normal(n, np.float32)
    if device == "cuda":
        import torch

        x = torch.from_numpy(keys).cuda()
        torch.cuda.synchronize()

    start = time.perf_counter()
    import upsweep as up

    imported = time.perf_counter()
    if device == "cuda":
        found = up.sort(x)
        torch.cuda.synchronize()
    else:
        found = up.argsort(x)
    done = time.perf_counter()

    if not np.array_equal(found.cpu().numpy() if device == "cuda" else keys[found], np.sort(keys)):
        raise SystemExit("wrong result")
    print(imported - start, done - imported)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
