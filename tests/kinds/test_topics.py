"""Which suites a budget serves first."""

from torchgate.kinds import topics


def test_the_shortest_name_stands_for_a_subsystem_and_those_of_gpus_need_one():
    suites = ["test_sparse_csr", "test_sparse", "test_ops_gradients", "test_cuda", "torchgate/kernels"]
    names = {suite: topic.name for suite, topic in topics.assign(suites, gpus=False).items()}
    assert names == {"test_sparse": "sparse", "test_ops_gradients": "gradients", "torchgate/kernels": "kernels"}
    assert topics.assign(suites, gpus=True)["test_cuda"] == ("GPU", 200)
