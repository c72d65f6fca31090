"""The tests have enough threads, whatever the machine and the job. Both wheels have MKL."""

import pytest


@pytest.mark.parametrize("env", [{}, {"MKL_NUM_THREADS": "2", "MKL_DOMAIN_NUM_THREADS": "MKL_DOMAIN_ALL=1"}])
def test_pytorch_has_four_threads(tree, env):
    tree.add("import torch", test_1="self.assertEqual(torch.get_num_threads(), 4)")
    tree.env.update(env)
    assert tree.run("--retries", 0).outcomes() == {"T.test_1": "passed"}
