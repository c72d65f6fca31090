"""Other projects' own suites through eb, against their own runners."""

import json
import os
import subprocess
from collections import Counter
from pathlib import Path

from defusedxml import ElementTree

from benchmarks.peers import COARSE
from tests.support.eb import passed
from tests.support.harness import with_all_plugins

PROJECTS = Path(os.environ["RELEASES"], "projects").absolute()
GOOGLETEST = """
file(GLOB parts ${CMAKE_SOURCE_DIR}/../googletest*/google[tm]???)
add_library(gtest STATIC)
foreach(part ${parts})
  file(GLOB all ${part}/src/*-all.cc)
  target_sources(gtest PRIVATE ${all})
  target_include_directories(gtest SYSTEM PUBLIC ${part} ${part}/include)
endforeach()
"""


def install(site, name, version, easyblock, more):
    """Returns the outcomes, and the build folder."""
    path = site.other(name, f"torchgate.eb.generic.{easyblock}", f"max_failed_tests = 999\n{more}", version)
    passed(site.eb(path, f"--sourcepath={PROJECTS}", "--disable-cleanup-builddir"))
    results = json.loads(next(site.folder.glob("prefix/software/*/*/easybuild/torchgate/results.json")).read_text())
    outcomes = Counter(COARSE.get(x["outcome"], x["outcome"]) for suite in results["suites"] for x in suite["tests"])
    print(name, dict(outcomes))
    return outcomes, site.folder / "prefix/build" / name / version / "system-system"


def counted(report):
    def outcome(case):
        if (skip := case.find("skipped")) is not None:
            return "xfailed" if skip.get("type") == "pytest.xfail" else "skipped"
        return "passed" if case.find("failure") is None and case.find("error") is None else "failed"

    return Counter(map(outcome, ElementTree.parse(report).iter("testcase")))


def against_pytest(site, release, name, version, tests, more):
    python, needs = release("2.6.0").python, PROJECTS / "needs"
    site.env = with_all_plugins(site.env)
    more += site.python_module(python, f'prepend_path("PYTHONPATH", "{needs}")')
    more += f"runtest = 'pytest {' '.join(tests)}'\ntestinstall = True"
    ours, build = install(site, name, version, "GatedPythonPackage", more)
    (installed,) = site.folder.glob("prefix/software/*/*/lib/python*/site-packages")
    command = [Path(python).with_name("pytest"), *tests, f"--junit-xml={site.folder}/own.xml"]
    (tree,) = build.glob(f"*-{version}")
    subprocess.run(command, cwd=tree, env={**site.env, "PYTHONPATH": f"{installed}:{needs}"}, capture_output=True)
    assert ours == counted(site.folder / "own.xml")
    return ours


def test_torchvision(site, release):
    names = ["tv_tensors", "transforms_v2_utils", "models_detection_utils", "architecture_ops", "utils"]
    more = f"sources = ['pytorch-vision_0.21.0.orig.tar.gz']\ninstall_src = '{next(PROJECTS.glob('torchvision*'))}'\n"
    counts = against_pytest(site, release, "torchvision", "0.21.0", [f"test/test_{name}.py" for name in names], more)
    assert counts["passed"] > 200


def test_transformers(site, release):
    tests = ["tests/test_image_transforms.py", "tests/test_tokenization_common.py"]
    more = "sources = [SOURCE_TAR_GZ]\n"
    assert against_pytest(site, release, "transformers", "4.49.0", tests, more)["passed"] > 15


def test_fmt(site):
    """Debian's archive leaves out the bundled GoogleTest, so that comes from its own."""
    (site.folder / "CMakeLists.txt").write_text(GOOGLETEST)
    more = "sources = ['fmtlib_10.1.1+ds1.orig.tar.gz', 'googletest_1.16.0.orig.tar.gz']\n"
    more += f"preconfigopts = 'install -Dt %(start_dir)s/test/gtest {site.folder}/CMakeLists.txt && '\n"
    more += "configopts = '-DFMT_DOC=OFF'\nbuild_type = 'Debug'\n"
    more += "sanity_check_paths = {'files': ['include/fmt/core.h'], 'dirs': ['lib']}"
    ours, build = install(site, "fmt", "10.1.1", "GatedCMakeMake", more)
    subprocess.run(["ctest", "--output-junit", site.folder / "own.xml"], cwd=build / "easybuild_obj", env=site.env)
    assert ours == counted(site.folder / "own.xml") and ours["passed"] > 15
