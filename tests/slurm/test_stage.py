import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from torchgate.config.request import Request
from torchgate.slurm import stage

SCRIPTS = Path(sysconfig.get_path("data"), "easybuild/scripts")


def test_a_copied_rpath_wrapper_needs_nothing_of_the_first_node(tmp_path):
    """EasyBuild's own wrapper, as under --debug, around a compiler that prints what it gets."""
    local, compiler = tmp_path / "local", tmp_path / "compiler"
    build, folder = local / "build", local / "tmp/rpath_wrappers/gcc_wrapper"
    for path in (build / "lib", folder):
        path.mkdir(parents=True)
    values = {
        "orig_cmd": compiler,
        "python": sys.executable,
        "rpath_args_py": SCRIPTS / "rpath_args.py",
        "rpath_filter": f"{build}.*",
        "rpath_include": "/installed/lib",
        "rpath_wrapper_log": local / "tmp/rpath_wrapper_gcc.log",
        "wrapper_dir": folder,
    }
    (folder / "gcc").write_text((SCRIPTS / "rpath_wrapper_template.sh.in").read_text() % values)
    compiler.write_text('#!/bin/sh\necho "$PATH" "$@"')
    for path in (folder / "gcc", compiler):
        path.chmod(0o755)
    request = Request(build, sys.executable, {"PATH": f"{folder}:/usr/bin:/bin"}, None, temporary=[build])
    moved = stage.copy(request, tmp_path / "out/stage")
    shutil.rmtree(local)

    path, *words = subprocess.check_output(["gcc", f"-L{moved.source}/lib"], env=moved.environ, text=True).split()
    assert [word for word in words if "-rpath=" in word] == ["-Wl,-rpath=/installed/lib"]
    assert "wrapper" not in path.replace(str(tmp_path), "")  # or a compiler that calls gcc would never end
