import pytest

from tests.support import faults

# Only what hangs has a short limit, so that nothing else has to be quick.
LIMITS = """rule = [
    {suite = "test_sleeps", tests = "Faulty.test_x", action = "timeout", timeout = 6, reason = "Hangs"},
    {suite = "test_spins", tests = "Faulty.test_x", action = "timeout", timeout = 6, reason = "Hangs"},
    {suite = "test_stops_itself", tests = "Faulty.test_x", action = "timeout", timeout = 6, reason = "Hangs"},
    {suite = "test_import_hangs", action = "timeout", timeout = 6, reason = "Hangs"},
    {suite = "test_hang_at_exit", action = "timeout", timeout = 10, reason = "Hangs"},
]"""


@pytest.fixture(scope="module", params=["unittest", "pytest", "unittest --no-fork", "pytest --no-fork"])
def ran(request, tmp_path_factory):
    framework, *args = request.param.split()
    folder = tmp_path_factory.mktemp("faults")
    (limits := folder / "limits.toml").write_text(LIMITS)
    return faults.run_all(folder, framework, "--test-timeout", "2m", "--rules", limits, "--jobs", 4, *args)


@pytest.mark.parametrize("name", faults.FAULTS)
def test_each_fault_is_counted_right(ran, name):
    faults.check(ran[1], name)


def test_the_run_is_rejected_with_the_sum_and_leaves_nothing_running(ran):
    faults.check_whole(*ran)
