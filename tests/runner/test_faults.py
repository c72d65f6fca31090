import pytest

from tests.support import faults


@pytest.fixture(scope="module", params=["unittest", "pytest", "unittest --no-fork", "pytest --no-fork"])
def ran(request, tmp_path_factory):
    framework, *args = request.param.split()
    return faults.run_all(tmp_path_factory.mktemp("faults"), framework, "--test-timeout", "6s", "--jobs", 4, *args)


@pytest.mark.parametrize("name", faults.FAULTS)
def test_each_fault_is_counted_right(ran, name):
    faults.check(ran[1], name)


def test_the_run_is_rejected_with_the_sum_and_leaves_nothing_running(ran):
    faults.check_whole(*ran)
