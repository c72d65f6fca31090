"""As much of GitHub as eb needs for a pull request, on loopback and in a local repository."""

import difflib
import io
import json
import subprocess
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from tests.support.eb import Site

LAUNCHER = """
import os, runpy
from easybuild.tools import github
github.GITHUB_API_URL = github.GITHUB_URL = github.GITHUB_RAW = os.environ["MOCK_URL"]
github.fetch_github_token = lambda user: "token"
exec(os.environ.get("MOCK_CHANGE", ""))
runpy.run_module("easybuild.main", run_name="__main__", alter_sys=True)
"""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        if path.endswith("/branches"):
            self._answer(200, [{"name": "develop", "commit": {"sha": "0" * 40}}])
        elif path.endswith(".tar.gz"):
            self._answer(200, _empty_repository(self.server.kind))
        elif "diff" in self.headers.get("Accept", ""):
            self._answer(200, self.server.diff.encode())
        else:
            pull = {"merged": False, "state": "open", "base": {"ref": "develop"}, "head": {"sha": "1" * 40}}
            self._answer(200, {**pull, "diff_url": "1.diff"})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.posted.update({name: file["content"] for name, file in body.get("files", {}).items()})
        self.server.posted.update({"comment": body["body"]} if "body" in body else {})
        self._answer(201, {"html_url": "http://localhost/gist"})

    def _answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *_):
        pass


def _empty_repository(kind):
    buffer, folder = io.BytesIO(), tarfile.TarInfo(f"easybuild-{kind}-develop/easybuild/{kind}")
    folder.type, folder.mode = tarfile.DIRTYPE, 0o755
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(folder)
    return buffer.getvalue()


class Contributor(Site):
    launcher = ("-c", LAUNCHER)

    def __enter__(self):
        self.server = HTTPServer(("127.0.0.1", 0), Handler)
        self.server.posted = {}
        threading.Thread(target=self.server.serve_forever).start()
        self.env.update(MOCK_URL=f"http://127.0.0.1:{self.server.server_port}", no_proxy="127.0.0.1")
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()

    def open_pull_request(self, kind, files):
        """Number 1, which adds these files to the repository of easyconfigs or easyblocks."""
        self.server.kind, self.server.diff = kind, ""
        for name, text in files.items():
            path = f"easybuild/{kind}/{name}"
            self.server.diff += f"diff --git a/{path} b/{path}\nnew file mode 100644\n"
            self.server.diff += "".join(difflib.unified_diff([], text.splitlines(True), "/dev/null", f"b/{path}"))

    def test_pull_request(self, more, *args, **env):
        self.open_pull_request("easyconfigs", {"p/PyTorch/PyTorch-2.6.0.eb": self.easyconfig(more + "\n").read_text()})
        return self.eb("--from-pr=1", "--upload-test-report", "--github-user=tester", *args, **env)

    def new_pull_request(self, *files):
        repository = self.folder / "github/easybuilders/easybuild-easyconfigs.git"
        (repository / "easybuild/easyconfigs").mkdir(parents=True)
        (repository / "easybuild/easyconfigs/README").touch()
        config = f'[user]\nname = Tester\nemail = tester@localhost\n[url "{self.folder}/github/"]\n'
        (self.folder / "gitconfig").write_text(
            config + "insteadOf = https://github.com/\ninsteadOf = git@github.com:\n"
        )
        env = {"GIT_CONFIG_GLOBAL": str(self.folder / "gitconfig"), "GIT_ALLOW_PROTOCOL": "file"}
        for command in ("init -qb develop", "add .", "commit -qm start"):
            subprocess.run(["git", *command.split()], cwd=repository, env=self.env | env, check=True)
        return self.eb("--new-pr", "-D", "--github-user=tester", *files, **env)
