from torchgate.kinds.ctest import CTest
from torchgate.store import fingerprint


def test_modes_shell_variables_and_folders_with_unlucky_names_are_seen(tmp_path):
    files = {"Testing/tool.sh": "test -z ${STRICT}", "Testing/Temporary/log": "", "data/journal.jsonl": ""}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    before, named = fingerprint.of_files(CTest().inputs(tmp_path).files([]))
    assert list(before) == ["Testing/tool.sh", "data/journal.jsonl"]
    (tmp_path / "Testing/tool.sh").chmod(0o755)
    assert fingerprint.of_files(CTest().inputs(tmp_path).files([]))[0] != before
    env = dict.fromkeys(["STRICT", "PYTHONOPTIMIZE", "TOKENIZERS_PARALLELISM", "HF_TOKEN", "OTHER"], "a value")
    assert list(fingerprint.of_variables(env, named | {"TOKENIZERS_PARALLELISM", "HF_TOKEN"}, [])) == list(env)[:3]
