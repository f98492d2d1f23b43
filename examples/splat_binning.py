"""List, for each tile of a screen, the Gaussian splats that touch it, nearest first.

How many (tile, splat) pairs there are depends on the scene. With `size=` that number stays on the
device, so a frame never waits for it, and on a GPU is replayed from a CUDA graph. NumPy checks the
lists by trying every splat against every tile.
"""

import numpy as np
import torch

import upsweep as up

TILE, COLUMNS, ROWS = 16, 40, 30  # pixels along a tile's side; tiles across and down


def tiles_touched(centre, radius, tiles):
    """Along one axis: the first tile, and how many."""
    first, stop = (centre - radius) // TILE, (centre + radius) // TILE + 1
    first, stop = (up.cast(np.clip(v, 0, tiles), np.int32) for v in (first, stop))
    return first, stop - first


def bin_splats(x, y, radius, depth, capacity):
    """`splats, starts`, where tile t draws `splats.data[starts[t] : starts[t + 1]]`."""
    left, width = up.transform(lambda x, r: tiles_touched(x, r, COLUMNS), x, radius)
    top, height = up.transform(lambda y, r: tiles_touched(y, r, ROWS), y, radius)
    splats, ranks = up.expand(width * height, dtype=np.int32, size=capacity)

    def tile_and_depth(s, rank):
        down, across = divmod(rank, width[s])
        return (top[s] + down) * COLUMNS + left[s] + across, depth[s]

    (tiles, _), splats = up.sort_by_key(up.transform(tile_and_depth, splats, ranks), splats)
    return splats, up.searchsorted(tiles, up.views.counting(ROWS * COLUMNS + 1, dtype=np.int32))


def bin_splats_with_numpy(x, y, radius, depth):
    top, left = TILE * np.mgrid[:ROWS, :COLUMNS].reshape(2, -1, 1)
    across = (x + radius >= left) & (x - radius < left + TILE)
    down = (y + radius >= top) & (y - radius < top + TILE)
    nearest_first = np.argsort(depth, stable=True)
    touches = (across & down)[:, nearest_first]
    return nearest_first[touches.nonzero()[1]], np.r_[0, touches.sum(axis=1).cumsum()]


def random_scene(seed):
    """Rows of x, y, radius and depth. Some splats are off the screen."""
    low, high = (-50, -50, 1, 0.1), (COLUMNS * TILE + 50, ROWS * TILE + 50, 30, 100)
    return np.random.default_rng(seed).uniform(low, high, (10_000, 4)).T.astype(np.float32)


def main(device):
    scene = torch.tensor(random_scene(0), device=device)
    splats, starts = bin_splats(*scene, capacity=100_000)
    if scene.is_cuda:  # the call above compiled the kernels
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            splats, starts = bin_splats(*scene, capacity=100_000)
        scene.copy_(torch.tensor(random_scene(1)))
        graph.replay()

    splats = splats.trim()  # the only wait; too small a capacity is an error by now
    expected = bin_splats_with_numpy(*scene.cpu().numpy())
    np.testing.assert_equal((splats.cpu().numpy(), starts.cpu().numpy()), expected)
    print(f"{len(splats):,} splats in {ROWS * COLUMNS:,} tiles on {device}, as with NumPy")


if __name__ == "__main__":
    main("cuda" if torch.cuda.is_available() else "cpu")
