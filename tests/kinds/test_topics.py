"""Which suites a budget serves first, going by their names and sources."""

import pytest
from torchgate.kinds import topics

REFERENCES = "@ops(all)\ndef test_reference_numerics(): pass\n\n@ops(all)\ndef test_numpy_ref(): pass\n"
BY_DTYPE = "".join(f"@dtypes(float)\ndef test_{n}(): pass\n\n" for n in range(topics.LEAST_DTYPES))


def assigned(sources, gpus=False):
    return topics.assign(list(sources), gpus, sources.get, {})


@pytest.mark.parametrize(
    ("name", "source", "weight"),
    [
        ("test_new", REFERENCES, topics.OPERATORS_WEIGHT),
        ("test_new", BY_DTYPE, topics.BY_DTYPE_WEIGHT),
        ("nn/test_new", BY_DTYPE, topics.BY_DTYPE_WEIGHT),
        ("test_new", BY_DTYPE.partition("\n\n")[2], None),
        ("test_new", REFERENCES.replace("numpy_ref", "errors"), None),
        ("inductor/test_new", REFERENCES + BY_DTYPE, None),
    ],
)
def test_the_source_tells_a_suite_of_the_operators(name, source, weight):
    assert assigned({name: source}) == ({name: ("operators", weight)} if weight else {})


def test_the_shortest_name_stands_for_a_subsystem_and_those_of_gpus_need_one():
    sources = {"test_sparse_csr": "", "test_sparse": BY_DTYPE, "test_ops_gradients": "", "test_cuda": ""}
    assert assigned(sources) == {"test_sparse": ("sparse", 80), "test_ops_gradients": ("gradients", 400)}
    assert assigned(sources, gpus=True)["test_cuda"] == ("GPU", 200)
