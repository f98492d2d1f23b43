"""Thin a point cloud to one point for each occupied voxel: the mean of those inside it.

One `group_reduce` does it. Its keys are a view, so the voxels' coordinates are computed as the
sort reads the points. NumPy checks the result.
"""

import numpy as np
import torch

import upsweep as up


def downsample(points, side):
    """The mean of each voxel's points, in the order of the voxels' coordinates."""
    x, y, z = points.T
    voxels = up.views.map(
        lambda point: tuple(up.cast(v // side, np.int32) for v in point), (x, y, z)
    )
    *sums, counts = up.group_reduce(voxels, (x, y, z, 1)).values
    return torch.stack(sums, dim=1) / counts[:, None]


def downsample_with_numpy(points, side):
    _, voxels, counts = np.unique(points // side, axis=0, return_inverse=True, return_counts=True)
    sums = np.stack([np.bincount(voxels.ravel(), weights=v) for v in points.T], axis=1)
    return sums / counts[:, None]


def main(device):
    directions = np.random.default_rng(0).standard_normal((200_000, 3), np.float32)
    sphere = directions / np.linalg.norm(directions, axis=1, keepdims=True)

    thinned = downsample(torch.tensor(sphere, device=device), side=0.05)

    np.testing.assert_allclose(thinned.cpu(), downsample_with_numpy(sphere, 0.05), atol=1e-5)
    print(f"{len(sphere):,} points became {len(thinned):,} on {device}, as with NumPy")


if __name__ == "__main__":
    main("cuda" if torch.cuda.is_available() else "cpu")
