"""Turn a list of edges into compressed rows (COO to CSR), then search it breadth first.

`expand` gives each edge of the frontier a position of its own, so a vertex with a million
neighbours is shared out like a million vertices with one. SciPy checks the rows and the depths.
"""

import numpy as np
import scipy.sparse
import torch

import upsweep as up


def compress(sources, targets, vertex_count):
    """`offsets, neighbours`, where vertex v leads to `neighbours[offsets[v] : offsets[v + 1]]`."""
    edges = up.sort((sources, targets))
    sources, neighbours = up.unique_consecutive(edges)
    return up.offsets_from_counts(up.bincount(sources, length=vertex_count)), neighbours


def search(offsets, neighbours, start):
    """How many edges away each vertex is, or -1 if it cannot be reached."""
    depths = offsets.new_full((len(offsets) - 1,), -1)
    frontier, depth = neighbours.new_tensor([start]), 0
    while len(frontier):
        up.scatter(depths, frontier, depth)
        firsts, degrees = up.transform(
            lambda v: (offsets[v], offsets[v + 1] - offsets[v]), frontier
        )
        owners, ranks = up.expand(degrees)
        edges = up.views.map(up.add, up.views.gather(firsts, owners), ranks)
        unseen = up.select(up.views.gather(neighbours, edges), lambda v: depths[v] < 0)
        frontier, depth = up.unique_values(unseen), depth + 1
    return depths


def main(device):
    n = 100_000
    edges = (n * np.random.default_rng(0).random((2, 5 * n)) ** 3).astype(np.int32)  # with hubs

    offsets, neighbours = compress(*torch.tensor(edges, device=device), n)
    depths = search(offsets, neighbours, start=0)

    graph = scipy.sparse.coo_array((np.ones(5 * n), edges), shape=(n, n)).tocsr()
    expected = scipy.sparse.csgraph.dijkstra(graph, indices=0, unweighted=True)
    np.testing.assert_array_equal(offsets.cpu(), graph.indptr)
    np.testing.assert_array_equal(neighbours.cpu(), graph.indices)
    np.testing.assert_array_equal(depths.cpu(), np.nan_to_num(expected, posinf=-1))
    reached, deepest = up.count(depths, lambda d: d >= 0), up.reduce(depths, up.maximum)
    print(f"{reached:,} of {n:,} vertices are within {deepest} edges on {device}, as with SciPy")


if __name__ == "__main__":
    main("cuda" if torch.cuda.is_available() else "cpu")
