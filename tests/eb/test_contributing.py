"""From an easyconfig to a pull request and its test build, with the real eb against a mock of GitHub."""

import inspect
import re
import shutil
from pathlib import Path

import pytest

from tests.support.eb import CLASS, INCLUDE, STOCK, failed, passed, skip_patch
from tests.support.github import Contributor

OTHER_EASYBLOCK = """
from easybuild.easyblocks.generic.pythonpackage import PythonPackage
from easybuild.framework.easyconfig import CUSTOM
class EB_PyTorch(PythonPackage):
    @staticmethod
    def extra_options():
        names = ("excluded_tests", "custom_opts", "word")
        return PythonPackage.extra_options({name: [[], "-", CUSTOM] for name in names})
    def configure_step(self):
        print("configured with", self.cfg["word"])
        super().configure_step()
"""


@pytest.fixture
def site(tmp_path):
    with Contributor(tmp_path) as site:
        yield site


def released(name):
    from easybuild import easyblocks

    return Path(inspect.getfile(easyblocks)).parent.joinpath(name).read_text()


def test_injected_checksums_are_those_of_the_stock_easyblock_and_pass_the_checks(site):
    """For a wheel that comes first, and for the stock 2.6.0, which gets skip patches of torchgate's."""
    wheel = site.easyconfig()
    wheel.write_text(re.sub(r".*skip_.*\n", "", wheel.read_text()).replace("sources = [", "sources = ['torch.whl', "))
    for name in ("torch.whl", "pytorch-v2.6.0.tar.gz"):
        (site.folder / name).write_text(name)
    easyconfigs = [wheel, Path(shutil.copy(STOCK / "PyTorch-2.6.0-foss-2024a.eb", site.folder))]
    written = {path: path.read_text() for path in easyconfigs}

    def inject(*options):
        for path, text in written.items():
            path.write_text(text)
        output = passed(site.eb(*easyconfigs, "--inject-checksums", "--force", "--ignore-osdeps", *options))
        return [path.read_text() for path in easyconfigs], output

    (expected, _), (injected, output) = inject(), inject(INCLUDE)
    assert injected == expected != list(written.values()) and "torchgate: skip patch PyTorch-2.6.0_" in output

    unchecked = site.folder / "unchecked.eb"
    unchecked.write_text(f"{wheel.read_text()}skip_patches = [{{'name': 'a.patch', 'when': {{'pytorch': '<2'}}}}]\n")
    output = failed(site.eb("--check-contrib", "--ignore-osdeps", INCLUDE, *easyconfigs, unchecked))
    checksums = output.partition("Checking for SHA256")[2]
    assert "All style checks PASSed" in output
    assert re.findall(r"\[(PASS|FAIL)\]", checksums) == ["PASS", "PASS", "FAIL"]
    assert "Checksum missing for a.patch in skip_patches" in checksums


def test_a_new_pull_request_takes_skip_patches_and_misses_one_that_is_left_out(site):
    own = [skip_patch(site, "PyTorch-2.6.0_skip.patch", {"accelerator": "cuda"}), "forgotten.patch"]
    own[0]["name"] = "%(name)s-%(version)s_skip.patch"
    extensions = ["bare", ("toy", "1", {"skip_patches": ["%(name)s.patch"]})]
    skip_patch(site, "toy.patch")
    easyconfig = site.easyconfig(f"easyblock = '{CLASS}'\nskip_patches = {own}\nexts_list = {extensions}\n")
    output = passed(site.new_pull_request(easyconfig, *site.folder.glob("*.patch")))
    assert "3 files changed" in output and "p/PyTorch/toy.patch" in output
    assert re.findall(r"skip patch (\S+) of PyTorch-2.6.0.eb is not included", output) == ["forgotten.patch"]


def test_easyblocks_from_a_pull_request_do_the_build_and_are_kept_for_a_replay(site):
    site.open_pull_request("easyblocks", {"p/pytorch.py": OTHER_EASYBLOCK})
    easyconfig = site.easyconfig(f"easyblock = '{CLASS}'\nword = 'care'\ntestinstall = True\n")
    output = passed(site.eb(easyconfig, "--include-easyblocks-from-pr=1"))
    assert "configured with care" in output and "torchgate: accepted: 0 failed tests (out of 1)" in output
    assert re.search("PyTorch is built by .*/p/pytorch.py, whose own test step is not used", output)
    kept = site.installed / "easybuild/reprod/easyblocks"
    assert sorted(path.name for path in kept.iterdir()) == ["pythonpackage.py", "pytorch.py", "pytorch_base.py"]
    assert (kept / "pytorch_base.py").read_text() == OTHER_EASYBLOCK


def test_torchgates_included_file_hides_no_other_included_easyblock(site):
    """Neither a pytorch.py after it in the list, nor a pull request's base class, which is included later."""
    marked = f"{released('generic/pythonpackage.py')}\nPythonPackage.build_step = lambda _: print('built by the PR')\n"
    site.open_pull_request("easyblocks", {"generic/pythonpackage.py": marked})
    other = site.write("../../site/pytorch.py", OTHER_EASYBLOCK)
    options = [f"{INCLUDE},{other}", "--include-easyblocks-from-pr=1", "--stop=build"]
    output = passed(site.eb(site.easyconfig("word = 'care'\n"), *options))
    assert "tested by torchgate" in output and "configured with care" in output and "built by the PR" in output


def test_a_sites_hook_limits_the_tests_and_eessis_bot_accepts_the_output(site):
    """The bot's patterns are those of bot/check-build.sh in EESSI/software-layer-scripts."""
    alarms = ["ERROR: ", "FAILED: ", "FATAL: ", " required modules missing:"]
    site.add(name="test_b", test_2=f"self.fail({''.join(alarms)!r})", test_3="assert os.environ['MAX_JOBS'] == '1'")
    hooks = site.write("../../hooks.py", "def post_ready_hook(self): self.cfg.parallel = 1")
    output = passed(site.install("test_retries = 0", f"--hooks={hooks}"))
    assert site.outcomes() == {"T.test_1": "passed", "T.test_2": "failed", "T.test_3": "passed"}
    assert "ERROR : FAILED : " in output and not [alarm for alarm in alarms if alarm in output]
    assert "".join(alarms) in next(site.installed.glob("easybuild/*.log")).read_text()
