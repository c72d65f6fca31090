"""Runs projects with their plain runner and with torchgate, and says how it went in the same terms for each."""

import json
import os
import shutil
import signal
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from xml.etree import ElementTree

from torchgate.store import journal

from tests.generated import mixes
from tests.generated.forker import Forker
from tests.support.harness import Tree, clean_environment

COUNTED = ("failed", "error", "crashed", "timeout", "not-run")


@dataclass(frozen=True)
class Plain:
    code: int
    whole: bool = False  # it came to the end of its tests, and gave its summary
    total: int = None
    failed: int = 0  # tests
    fixtures: int = 0  # failures of fixtures, which runners put down to different numbers of tests
    skipped: int = 0
    xfailed: int = 0

    @property
    def looks_good(self):
        """A log and XML say nothing of the exit code."""
        return self.whole and not self.failed and not self.fixtures

    @property
    def passes(self):
        return self.looks_good and self.code == 0


@dataclass(frozen=True)
class Judged:
    rejected: bool
    total: int = 0
    failed: int = 0
    skipped: int = 0
    xfailed: int = 0

    @classmethod
    def of(cls, suites):
        """As a run of only these suites would be, with a limit of 0. An entry such as <exit> is no test."""
        entries = [test for suite in suites for test in suite["tests"]]
        bad = any(suite["status"] == "broken" for suite in suites) or any(t["outcome"] in COUNTED for t in entries)
        tally = Counter(test["outcome"] for test in entries if not test["id"].startswith("<"))
        return cls(bad, sum(tally.values()), sum(tally[each] for each in COUNTED), tally["skipped"], tally["xfailed"])


def figures(run):
    return ", ".join(f"{name} {value}" for name, value in vars(run).items() if value or name in ("rejected", "whole"))


class Trouble(Exception):
    """torchgate did not end as it should, whatever the tests did."""


def _was_split(suite):
    """Whether two of its processes ran at once."""
    spans = sorted(suite.spans)
    return any(later.start < earlier.start + earlier.seconds - 0.1 for earlier, later in zip(spans, spans[1:]))


class Tools:
    def __init__(self, folder):
        env = {**clean_environment(folder), "PYTHONUNBUFFERED": "1"}  # or a fork would print its parent's text again
        self.plain = Forker(["-m", "pytest", "--noconftest", "--help"], env)
        self.torchgate = Forker(["-m", "torchgate", "--help"], env)

    def close(self):
        self.plain.close()
        self.torchgate.close()


class Batch:
    """Projects of one kind, as the suites of one larger project."""

    def __init__(self, folder, projects, tools):
        self.folder, self.projects, self._tools = folder, projects, tools
        self.interruptions = self.splits = self.partial_samples = 0
        self._kind, _, framework = projects[0].kind.partition("-")
        tree = Tree(folder, framework or "pytest")
        self._env, self._state = tree.env, tree.state
        self._source, self._tests = tree.root, tree.root / "test"
        if self._kind != "pytorch":
            shutil.rmtree(tree.root)
            del self._env["PYTHONPATH"]
            self._tests = tree.root
        files = {name: text for project in projects for name, text in project.files.items()}
        if self._kind == "pytest":
            files["pytest.ini"] = "[pytest]\n"
        if self._kind == "ctest":
            files["CTestTestfile.cmake"] = "".join(f"subdirs({project.name})\n" for project in projects)
        for name, text in files.items():
            (self._tests / name).parent.mkdir(parents=True, exist_ok=True)
            (self._tests / name).write_text(text, encoding="utf-8")
        for name, place in (("PYTHONPATH", "packages"), ("PATH", "programs")):
            (folder / place).mkdir()
            self._env[name] = os.pathsep.join(filter(None, [str(folder / place), self._env.get(name)]))
        for change in mixes.CHANGES:
            self._mend(change, False)

    def _mend(self, change, is_mended):
        """While a project is mended, its calls of fail() do nothing."""
        files = {
            "file": self._tests / "mended.txt",
            "package": self.folder / "packages/generated_package.py",
            "program": self.folder / "programs/generated-program",
        }
        if change in files:
            files[change].write_text(f"MENDED = {is_mended}\n")
            files[change].chmod(0o755)
        elif is_mended:
            self._env["MENDED"] = "1"
        else:
            self._env.pop("MENDED", None)

    def _forget(self):
        shutil.rmtree(self._state)
        self._state.mkdir()

    def plain(self, project, label, *options, **env):
        """Returns how it went, and the paths of its log and XML."""
        self._forget()
        out = self.folder / project.name / label
        log, xml, observed = out / "log.txt", out / "python-pytest" / project.name / "report.xml", out / "observed.json"
        xml.parent.mkdir(parents=True)
        if self._kind == "ctest":
            return self._ctest(project, log, xml), log, xml
        args = [f"{project.name}.py", "-v", *options]
        if project.kind != "pytorch-unittest":
            args += ["-p", "tests.generated.observer", "-p", "no:cacheprovider", f"--junitxml={xml}"]
            args = ["-m", "pytest", *args] if self._kind == "pytest" else [*args, "--use-pytest"]
        code = self._tools.plain.run(args, self._tests, {**self._env, **env, "OBSERVED": observed}, log)
        return Plain(code, **(json.loads(observed.read_text()) if observed.exists() else {})), log, xml

    def _ctest(self, project, log, xml):
        command, folder = ["ctest", "--output-junit", xml], self._tests / project.name
        done = subprocess.run(command, cwd=folder, env=self._env, capture_output=True, timeout=120)
        log.write_bytes(done.stdout + done.stderr)
        shutil.rmtree(folder / "Testing")
        failed = done.stdout.partition(b"The following tests FAILED:\n")[2].splitlines()
        skipped = done.stdout.count(b" (Skipped)\n") + done.stdout.count(b" (Disabled)\n")
        return Plain(done.returncode, True, len(ElementTree.parse(xml).findall("testcase")), len(failed), 0, skipped)

    def _torchgate(self, *args):
        stdout, stderr = self.folder / "stdout.txt", self.folder / "stderr.txt"
        for path in (stdout, stderr):
            path.write_text("")
        args, seconds = ["-m", "torchgate", *map(str, args)], 60 + 10 * len(self.projects)
        code = self._tools.torchgate.run(args, self.folder, self._env, stdout, stderr, seconds)
        said = stderr.read_text(errors="replace")
        if "Traceback (most recent call last)" in said:
            raise Trouble(f"a traceback that ends in {said.splitlines()[-1][:200]}")
        return code, stdout

    def _run(self, out, *args):
        """On one core unless the arguments say otherwise, so that a suite runs as it does under the plain runner."""
        where = ["--kind", self._kind, "--python", sys.executable, "--source", self._source, "--out", self.folder / out]
        return self._torchgate("run", *where, "--max-failed-tests", 0, "--jobs", 1, *args)[0]

    def _results(self, out, code):
        if code not in (0, 1):
            raise Trouble(f"exit code {code}" + " (it stalled)" * (code == -signal.SIGALRM))
        results = json.loads((self.folder / out / "results.json").read_text())
        bad = Judged.of(results["suites"]).rejected or results["reasons"] == ["no test ran at all"]
        if (results["verdict"] == "rejected", code == 1) != (bad, bad):
            raise Trouble(f"{results['verdict']} with exit code {code}, against its suites: {results['reasons']}")
        own = {each.seed: [s for s in results["suites"] if s["name"].startswith(each.name)] for each in self.projects}
        return {seed: Judged.of(suites) for seed, suites in own.items()}

    def fresh(self):
        self._forget()
        return self._results("fresh", self._run("fresh"))

    def resumed(self):
        """Each project stops the run once, by taking its ticket. The last run is the one that nobody stops."""
        self._forget()
        for project in self.projects:
            (self._state / f"{project.name}.stop").write_text(str(project.stop))
        tickets, args = len(self.projects), []
        while True:
            code = self._run("resumed", *args)
            before, tickets, args = tickets, len(list(self._state.glob("*.stop"))), ["--resume"]
            if tickets == before:
                return self._results("resumed", code)
            self.interruptions += 1
            if code == 0:
                raise Trouble("exit code 0 after an interruption")

    def mixed(self, mix):
        """Returns, for each seed, the results of each sample and then those of the last run."""
        self._forget()
        self._env["PAUSE"] = str(mix.pause)
        args, stages = mix.arguments(self.projects), []
        if mix.change:
            self._mend(mix.change, True)
            self._run("mixed", *args)
            self._mend(mix.change, False)
        for seconds in mix.budgets:
            code = self._run("mixed", *args, "--resume", "--budget", f"{seconds}s")
            if code != 2 or "before any test" not in (self.folder / "stderr.txt").read_text():  # as on a busy machine
                stages.append(self._results("mixed", code))
        stages.append(self._results("mixed", self._run("mixed", *args, "--resume")))
        by_seed = {each.seed: [stage[each.seed] for stage in stages] for each in self.projects}
        self.partial_samples = sum(each[0].total < each[-1].total for each in by_seed.values())
        self.splits = sum(map(_was_split, journal.read(self.folder / "mixed" / journal.FILE).suites.values()))
        return by_seed

    def report(self, path, limit):
        code, stdout = self._torchgate("report", path, "--format", "json", "--max-failed-tests", limit)
        if code == 2:
            return Judged(rejected=True)
        if code not in (0, 1):
            raise Trouble(f"exit code {code}")
        results = json.loads(stdout.read_text())
        return Judged(results["verdict"] == "rejected" or code == 1, results["total"], results["failed"])
