import pytest

from tests.distributed.cluster import Cluster

GROUPS = [
    *(pytest.param((size, "gloo", "cpu"), id=f"gloo-{size}") for size in (1, 2, 3, 4)),
    pytest.param((1, "nccl", "cuda"), id="nccl-1-gpu", marks=pytest.mark.gpu_only),
    pytest.param((2, "gloo", "cuda"), id="gloo-2-gpu", marks=pytest.mark.gpu_only),
]


@pytest.fixture(autouse=True)
def _on_a_chosen_back_end(request):
    chosen = request.config.getoption("backends").split(",")
    if "cpu" not in chosen and not request.node.get_closest_marker("gpu_only"):
        pytest.skip("these ranks work on the CPU")


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("groups"))
    yield cluster
    cluster.close()


@pytest.fixture(params=GROUPS)
def ranks(cluster, request):
    return cluster.form(*request.param)
