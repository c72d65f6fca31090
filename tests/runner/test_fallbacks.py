"""The fork server on later releases and on GPU nodes, and the notes where it cannot serve."""

import subprocess

import pytest
from torchgate.kinds.pytorch import NO_GPU_VARIANTS

IS_FORKED = "assert torch.IMPORTED_BY != os.getpid()"
THREAD = "import threading, time\nthreading.Thread(target=time.sleep, args=[999], daemon=True).start()"


def test_a_release_that_reads_argv_late_is_forked_and_gets_a_note_for_being_unknown(each_tree):
    (each_tree.root / "version.txt").unlink()
    each_tree.add(test_1=IS_FORKED)
    run = each_tree.run(STANDIN_VERSION="2.10.0")
    assert run.tally() == {"passed": 1}
    assert run.notes == ["torchgate knows the tests of PyTorch up to 2.9.1, and not those of 2.10.0"]


def test_on_a_gpu_node_workers_are_forked_and_keep_to_their_share_of_the_memory(tree):
    helpers = "from torch.testing._internal.common_utils import TEST_CUDA"
    tree.add(helpers, test_1=f"{IS_FORKED} and TEST_CUDA and torch.cuda.fraction == 1 / 3")
    own_answer = "torch._C._cuda_getDeviceCount is torch._count_by_the_driver"
    tree.add(name="test_indivisible", test_1=f"{IS_FORKED} and torch.cuda.fraction == 1 and {own_answer}")
    run = tree.run(STANDIN_GPU="cuda")
    assert run.tally() == run.tally("test_indivisible") == {"passed": 1}
    assert (tree.imports(), run.notes) == (2, [])


def test_a_user_who_sets_sandcastle_is_told_of_the_gpu_variants(tree):
    tree.add(test_1="assert os.environ['SANDCASTLE'] == '1'")
    run = tree.run(STANDIN_GPU="cuda", SANDCASTLE="1")
    assert (run.tally(), run.notes) == ({"passed": 1}, [NO_GPU_VARIANTS])


@pytest.mark.parametrize(
    "code, reason",
    [
        (THREAD, "the imports leave threads running"),
        ("import torch\ntorch.cuda.in_use = True", "the imports open a GPU"),
        ("import filelock\nLOCK = filelock.FileLock('unused')", "the imports make a file lock"),
        ("raise OSError('no licence')", "it ended with exit code 1: OSError: no licence"),
    ],
)
def test_a_fork_server_that_cannot_be_used_gets_one_note(tree, code, reason):
    site = tree.folder / "site"
    site.mkdir()
    (site / "pytest.py").write_text(code)  # which only the server imports
    for name in ("test_a", "test_b"):
        tree.add(name=name, test_1="pass")
    run = tree.run(PYTHONPATH=f"{site}:{tree.env['PYTHONPATH']}")
    assert run.code == 0
    assert run.notes == [f"the fork server cannot be used, so each suite imports everything itself: {reason}"]


def test_no_worker_removes_a_temporary_folder_that_its_server_made(tree):
    made = "import tempfile\nFOLDER = tempfile.TemporaryDirectory()"
    (site := tree.folder / "site").mkdir()
    (site / "pytest.py").write_text(
        f"{made}\nimport atexit\natexit.register(FOLDER.cleanup)\ntempfile.SERVERS = FOLDER.name"
    )
    body = "assert os.path.isdir(FOLDER.name) and os.path.isdir(tempfile.SERVERS)"
    for name in ("test_a", "test_b"):
        tree.add(made, name, test_1=body)
    run = tree.run("--jobs=1", PYTHONPATH=f"{site}:{tree.env['PYTHONPATH']}")
    assert run.tally() == run.tally("test_b") == {"passed": 1}


@pytest.mark.parametrize(
    "code, reason",
    [
        ("DATA = open(__file__, 'rb', buffering=0)", "the imports leave a file open"),
        ("atexit.register(print, 'cleaned up')", "the imports set an exit handler"),
        ("CHILD = os.posix_spawnp('true', ['true'], os.environ)", "the imports start a process"),
    ],
)
def test_a_suite_whose_workers_would_share_something_forks_none(each_tree, code, reason):
    own = "assert IMPORTER == os.getpid()"
    each_tree.add(f"{code}\nIMPORTER = os.getpid()", test_1=own, test_2="os.abort()", test_3=own)
    run = each_tree.run("--retries", 1)
    assert run.tally() == {"passed": 2, "crashed": 1}
    assert run.notes == [f"imported again for each further process ({reason}): test_a"]


def test_the_libraries_of_pythons_own_modules_may_come_before_torch(tree):
    tree.add(before="import hashlib, sqlite3, uuid, zlib", test_1="pass")
    run = tree.run()
    assert (run.tally(), run.notes) == ({"passed": 1}, [])


def test_a_suite_that_loads_a_library_before_torch_gets_a_new_interpreter(tree):
    (package := tree.folder / "site/neighbour").mkdir(parents=True)
    for name in ("own", "other"):
        subprocess.run(["cc", "-shared", "-x", "c", "/dev/null", "-o", package / f"{name}.so"], check=True)
    (package / "__init__.py").write_text("import ctypes\nctypes.CDLL(__path__[0] + '/own.so')")
    (package.parent / "pytest.py").write_text("import neighbour")  # so the server has it, behind torch
    is_new = "assert torch.IMPORTED_BY == os.getpid() or 'torch' not in BEFORE"
    for name, code in {"test_a": "import neighbour", "test_b": f"ctypes.CDLL('{package}/other.so')"}.items():
        tree.add(name=name, before=f"{code}\nBEFORE = set(sys.modules)", test_1=is_new)
    tree.add("import neighbour", "test_c", test_1=IS_FORKED)
    run = tree.run("--retries", 1, PYTHONPATH=f"{package.parent}:{tree.env['PYTHONPATH']}")
    assert run.tally() == run.tally("test_b") == run.tally("test_c") == {"passed": 1}
    assert run.notes == [
        "started in a new interpreter (a library is loaded before torch): test_b",
        "started in a new interpreter (neighbour is imported before torch): test_a",
    ]


def test_a_patch_that_does_not_fit_gets_a_note(tree):
    tree.add(test_1="pass")
    (note,) = (note for note in tree.run().json["notes"] if "does not fit" in note)
    assert "'test lookup'" in note and "common_utils" in note


def test_suites_that_get_a_new_interpreter_are_named_once_with_the_reason(tree):
    for name in ("test_a", "test_b"):
        tree.add(name=name, before="os.environ['SETTING'] = '1'", test_1="pass")
    tree.add(THREAD, "test_c", test_1="os.abort()", test_2="os.abort()", test_3="pass")
    tree.add(THREAD, "test_needs_one_process", test_1="self.fail()")
    tree.add(name="test_d", test_1="pass")
    rules = tree.rules('rule = [{suite = "test_d", action = "env", env = {A = "1"}, reason = "Needed"}]')
    assert tree.run("--rules", rules, "--retries", 1).notes == [
        "imported again for each further process (the imports leave threads running): test_c",
        "started in a new interpreter (argv or the environment changes before torch is imported): "
        "test_a, test_b (2 suites)",
        "started in a new interpreter (the command line or the environment is not the fork server's): test_d",
    ]
