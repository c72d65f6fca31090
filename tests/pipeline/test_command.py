import pytest
from torchgate.pipeline.command import _ends_at_a_failure


@pytest.mark.parametrize(
    "command, ends",
    [
        ("cd a && pytest", False),
        ("pytest a && pytest b", True),
        ("./all", False),
        ("./strict", True),
        ("sh -e x", True),
    ],
)
def test_a_command_that_ends_at_its_first_failure_is_known(tmp_path, command, ends):
    (tmp_path / "all").write_text("#!/bin/sh\npytest a\npytest b\n")
    (tmp_path / "strict").write_text("#!/bin/bash\nset -eu\npytest a\npytest b\n")
    assert _ends_at_a_failure(command, tmp_path) == ends
