import shutil
import subprocess
import sys
import zipfile

from tests.support.harness import ROOT


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    ignore = shutil.ignore_patterns("__pycache__", "*.egg-info")
    for folder in ("easyblocks", "patches"):
        shutil.copytree(ROOT / folder, tmp_path / folder, symlinks=True, ignore=ignore)
    for file in ("LICENSE", "README.rst", "pyproject.toml", "setup.cfg"):
        shutil.copy(ROOT / file, tmp_path)
    paths = [*tmp_path.glob("easyblocks/torchgate/**/*"), *tmp_path.glob("easyblocks/torchgate/patches/*")]
    files = {str(path.relative_to(tmp_path / "easyblocks")) for path in paths if path.is_file()}
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--no-build-isolation", "."], cwd=tmp_path)
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        assert {name for name in wheel.namelist() if name.startswith("torchgate/")} == files
