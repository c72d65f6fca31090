import pytest

from tests import faults


@pytest.mark.parametrize("framework", ["unittest", "pytest"])
@pytest.mark.parametrize("version", ["1.13.1", "2.6.0", "2.13.0"])
def test_each_fault_is_counted_right(release, tmp_path, monkeypatch, version, framework):
    if (version, framework) == ("1.13.1", "pytest"):  # pytest 7 alone has no subtests, so the skip ends the whole test
        monkeypatch.setitem(
            faults.FAULTS,
            "skipped_subtest",
            faults.FAULTS["skipped_subtest"]._replace(outcomes={"Faulty.test_x": "skipped"}),
        )
    tree, run = faults.run_all(
        tmp_path, framework, "--test-timeout", "25s", "--jobs", 3, python=release(version).python
    )
    for name in faults.FAULTS:
        faults.check(run, name)
    faults.check_whole(tree, run)
