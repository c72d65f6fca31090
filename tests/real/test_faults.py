import pytest

from tests.support import faults

# What pytest itself makes of a failure after a skipped subtest. Version 7 alone has no subtests, so the skip ends the
# test. Version 8 with pytest-subtests reports the failure at teardown.
AFTER_A_SKIPPED_SUBTEST = {"1.13.1": "skipped", "2.6.0": "error", "2.13.0": "error"}


@pytest.mark.parametrize("framework", ["unittest", "pytest"])
@pytest.mark.parametrize("version", ["1.13.1", "2.6.0", "2.13.0"])
def test_each_fault_is_counted_right(release, tmp_path, monkeypatch, version, framework):
    if framework == "pytest":
        monkeypatch.setitem(
            faults.FAULTS["skipped_subtest"].outcomes, "Faulty.test_x", AFTER_A_SKIPPED_SUBTEST[version]
        )
    tree, run = faults.run_all(
        tmp_path, framework, "--test-timeout", "25s", "--jobs", 3, python=release(version).python
    )
    for name in faults.FAULTS:
        faults.check(run, name)
    faults.check_whole(tree, run)
    assert not [note for note in run.notes if "fork server" in note or "started in a new interpreter" in note]
