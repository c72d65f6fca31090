"""Puts what an earlier release stored in a place where it can be used. See tests/released/README.rst."""

import json
import os
import platform
import re
import shutil
import sys
import sysconfig
import venv
from xml.etree import ElementTree

import torchgate as package

from tests.support.harness import ROOT, torchgate

DATA = ROOT / "tests/released"
BINARY = (".whl", ".gz", ".pickle")
PLACEHOLDER = re.compile(r"@([A-Z_]+)@")


class Place:
    """The kept tree, and a Python that has the kept torch and nothing else."""

    data = DATA

    def __init__(self, root, facts=None):
        self.root, self.out, self.python = root, root / "out", root / "python/bin/python"
        self.env = {"PATH": os.environ["PATH"], "HOME": str(root)}
        self.values = {
            "ROOT": root,
            "PACKAGE": package.__path__[0],
            "EXECUTABLE": sys.executable,
            "SYS_PATH": json.dumps([os.path.abspath(folder) for folder in sys.path])[2:-2],
            "STDLIB": sysconfig.get_path("stdlib"),
            "PURELIB": f"lib/python{sysconfig.get_python_version()}/site-packages",
            "NODE": platform.node(),
        }
        self.restore("inputs", root)
        (root / "state").mkdir()
        venv.create(root / "python", symlinks=True)
        for source in (root / "tree/torch", root / "torch-2.6.0.dist-info"):
            shutil.copytree(source, root / "python" / self.values["PURELIB"] / source.name)
        self.facts = facts or self.plan()["facts"]
        self.values.update({key.upper(): self.facts[key] for key in ("python", "cpu_arch", "cpu_microarch")})
        self.values.update(CPU_VENDOR=self.facts["cpu_vendor"], CPU_FEATURES='", "'.join(self.facts["cpu_features"]))

    def fill(self, text):
        return PLACEHOLDER.sub(lambda match: str(self.values[match[1]]), text)

    def read(self, name):
        return self.fill((self.data / name).read_text(encoding="utf-8"))

    def restore(self, name, folder):
        for path in (path for path in (self.data / name).rglob("*") if path.is_file()):
            target = folder / path.relative_to(self.data / name)
            target.parent.mkdir(parents=True, exist_ok=True)
            if path.suffix == ".link":
                target.with_suffix("").symlink_to(self.read(path))
            else:
                target.write_bytes(path.read_bytes() if path.suffix in BINARY else self.read(path).encode())
        return folder

    def command(self, *args):
        return torchgate(*args, env=self.env, encoding="utf-8")

    def plan(self, *args):
        done = self.command("plan", "--source", self.root / "tree", "--python", self.python, "--json", *args)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def arguments(self, *args):
        tested = ["--source", self.root / "tree", "--python", self.python, "--rules", self.root / "run.toml"]
        return ["run", *tested, "--args=-x test_core", "--out", self.out, "--jobs", 1, *args]

    def run(self, *args, prefix=()):
        done = torchgate(*self.arguments(*args), env=self.env, prefix=prefix, encoding="utf-8")
        assert done.returncode in (0, 1) and "Traceback" not in done.stderr, done.stderr
        return json.loads((self.out / "results.json").read_bytes())

    def calls(self):
        """What each test that has been started wrote of itself."""
        return (self.root / "state/calls").read_text().split()


def like(old, new):
    """The new value, less the keys that the old one lacks. Later releases may add keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: like(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(like, old, new))
    return new


def check_every_format(place, name, folder):
    """Holds today's reports of a kept folder against those that its release printed. Returns the verdict."""

    def report(form):
        done = place.command("report", folder, "--format", form)
        assert (done.returncode, done.stderr) == (int(then["verdict"] != "accepted"), "")
        return done.stdout

    place.restore(name, folder)
    then = json.loads(place.read(f"printed/{name}.json"))
    now = json.loads(report("json"))
    stored = {key: then[key] for key in ("verdict", "total", "failed", "max_failed_tests", "facts", "notes", "suites")}
    assert like(stored, now) == stored
    assert report("text").splitlines()[-1] == place.read(f"printed/{name}.txt").strip()
    failed = [test["id"] for suite in then["suites"] for test in suite["tests"] if test["outcome"] == "failed"]
    for page in map(report, ("markdown", "html")):
        assert then["verdict"] in page.lower() and all(test in page.replace("\\", "") for test in failed)
    cases = {case.get("name").rpartition(".")[2] for case in ElementTree.fromstring(report("junit")).iter("testcase")}
    assert cases >= {test["id"].rpartition(".")[2] for suite in then["suites"] for test in suite["tests"]}
    return now["verdict"]
