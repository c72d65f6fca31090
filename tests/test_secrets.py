"""No secret is stored or published, wherever it came from."""

import os
import re
import tarfile

import pytest
from torchgate.util import secrets
from torchgate.worker.keeper import Log

from tests.support.eb import passed
from tests.support.harness import torchgate

RULES = 'rule = [{suite = "*", action = "env", env = {HF_TOKEN = "hush-of-a-rule", MODE = "a"}, reason = "Gated"}]'
TELLS = "print(os.environ, sys.argv); assert os.environ['HF_TOKEN'] == 'x', [os.environ['HF_TOKEN'], sys.argv]"


def leaks(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and not tarfile.is_tarfile(path))
    return {(path.name, found) for path in files for found in re.findall(rb"hush[\w-]*", path.read_bytes())}


@pytest.mark.parametrize(
    "text, shown",
    [
        ("--token=hush-hush -v", "--token=[hidden] -v"),
        ("--api-key hush-hush", "--api-key [hidden]"),
        ("DB_PASSWORD='hush hush' make", "DB_PASSWORD='[hidden]' make"),
        ("--password=a", "--password=[hidden]"),
        ("https://me:hush-hush@hub/x", "https://me:[hidden]@hub/x"),
        ("https://me:abc@hub/x", "https://me:[hidden]@hub/x"),
        ("https://hub/x?a=1&access_token=hush-hush&b=2", "https://hub/x?a=1&access_token=[hidden]&b=2"),
        ("-H 'Authorization: Bearer hush-hush'", "-H 'Authorization: Bearer [hidden]'"),
        (f"--id ghp_{'a1' * 18}", "--id [hidden]"),
    ],
)
def test_a_secret_is_found_in_a_command(text, shown):
    assert secrets.find({}, commands=[text]).hide(text) == shown


@pytest.mark.parametrize(
    "text",
    [
        "-k hf_bert_large_model_test",
        "--keyword test_something",
        "--tokenizer=bert-base --max-tokens=512",
        "--token=$HUB_TOKEN",
        "--auth --verbose",
        f"--license-file={__file__}",
    ],
)
def test_what_only_resembles_one_stays(text):
    assert secrets.find({}, commands=[text]).hide(text) == text


@pytest.mark.parametrize("value", ["Xy7&hush", "Xy7;hush", "correct hush staple", "$ec-hush", "-Xy7-hush"])
def test_any_character_may_be_in_a_secret_argument(value):
    arguments = [f"--password={value}", "--auth", "--verbose"]
    assert secrets.find({}, arguments=arguments).hide(" ".join(arguments)) == "--password=[hidden] --auth --verbose"


@pytest.mark.parametrize(
    "value, shown",
    [
        ("postgres://bob:P@ss-hush@db/x", "postgres://bob:[hidden]@db/x"),
        ("postgres://bob:Xy/7-hush@db/x", "postgres://bob:[hidden]@db/x"),
        ("host=db password=Xy;7-hush;mode=fast", "host=db password=[hidden];mode=fast"),
        ('{"password": "hush-hush", "user": "somebody"}', '{"password": "[hidden]", "user": "somebody"}'),
        ("https://index.example:8080/@scope/package", "https://index.example:8080/@scope/package"),
        ("--auth --verbose", "--auth --verbose"),
    ],
)
def test_a_secret_with_punctuation_is_found_in_a_variable(value, shown):
    assert secrets.find({}, [{"DATABASE": value}]).hide(value) == shown


def test_both_ends_of_a_shortened_secret_are_hidden(tmp_path):
    secret, text = "hush-0123456789-abcdefghij-hush", "assert 'hush-0123456...bcdefghij-hush' == 'x'\n"
    pipe, writer = os.pipe()
    os.write(writer, text.encode())
    os.close(writer)
    Log(pipe, str(tmp_path / "log"), {secret: "[hidden]"}).finish()
    os.close(pipe)
    stored = secrets.find({"MY_TOKEN": secret}).hide_cut(text)
    assert stored == (tmp_path / "log").read_text() == "assert '[hidden]...[hidden]' == 'x'\n"


def test_a_secret_number_leaves_the_figures_of_a_failure_alone():
    assert secrets.find({"MY_KEY": "953125"}).hide("0.001953125 and 953125.") == "0.001953125 and [hidden $MY_KEY]."


@pytest.mark.parametrize("cut", range(1, 14))
def test_a_log_lacks_a_secret_that_came_in_two_pieces(tmp_path, cut):
    pipe, writer = os.pipe()
    log, output = Log(pipe, str(tmp_path / "log"), {"hush-hush": "[hidden]"}), b"a hush-hush hus"
    for piece in (output[:cut], output[cut:]):
        os.write(writer, piece)
        log.pump()
    os.close(writer)
    log.finish()
    os.close(pipe)
    assert (tmp_path / "log").read_text() == "a [hidden] hus"


def test_a_run_stores_none_and_a_resume_and_a_rerun_still_have_them(tree):
    named = "setattr(T, 'test_of_' + os.environ['MY_TOKEN'], lambda self: None); run_tests()"
    tree.add(test_tells=TELLS, test_other="count('other')", main=named)
    tree.env.update(MY_TOKEN="hush_of_the_shell", XDG_CONFIG_HOME=str(tree.folder / "config"))
    tree.write("../../config/torchgate/site.toml", RULES)
    run = tree.run("--args=-x hush_of_the_shell")
    assert run.tally() == {"passed": 2, "failed": 1} and tree.calls() == ["other"]
    assert not leaks(run.out) and "hush" not in run.stdout
    tree.resume("--args=-x hush_of_the_shell")
    assert not tree.calls()
    again = torchgate("rerun", run.out, "T.test_tells", env=tree.env)
    assert (
        again.returncode == 1 and "AssertionError: ['[hidden]'" in again.stdout and "kept no secret" not in again.stderr
    )
    assert "hush" not in torchgate("rerun", run.out, "T.test_tells", "--print", env=tree.env).stdout


def test_an_installation_a_kept_build_and_a_test_report_have_none(site):
    site.add(name="test_b", test_tells=TELLS, test_other="pass")
    settings = (
        '\n[[setting]]\nretries = 1\nslurm_account = "hush-grant"\nslurm_options = ["--mail-user=hush@example.org"]'
    )
    site.write("../../config/torchgate/site.toml", RULES + settings)
    report, cache = site.folder / "reports/report.md", site.folder / "kept"
    report.parent.mkdir()
    more = "prebuildopts = 'echo $BUILD_TOKEN && '\ntestopts = '-x $BUILD_TOKEN'"
    said = passed(
        site.install(more, f"--dump-test-report={report}", BUILD_TOKEN="hush-build", TORCHGATE_CACHE=str(cache))
    )
    assert not leaks(site.installed / "easybuild/torchgate") | leaks(cache) | leaks(report.parent)
    assert "retries = 1 (site: " in report.read_text() and "hush" not in said
