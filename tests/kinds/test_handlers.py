"""Suites that run_test.py starts in a special way. None of these handlers is known to torchgate."""

from tests.support import clock

BACKENDS = """
    import shutil, tempfile
    def backends(name, folder, options):
        for backend in ["gloo", "gloo", "nccl"]:
            temp = tempfile.mkdtemp()
            code = run_test(name, folder, options, env={**os.environ, "BACKEND": backend, "TEMP_DIR": temp})
            shutil.rmtree(temp)
            if code:
                return code
    CUSTOM_HANDLERS["test_a"] = backends
"""


def handle(tree, expression):
    tree.write("handlers.py", f"CUSTOM_HANDLERS['test_a'] = lambda name, folder, options: {expression}")


def test_a_file_under_two_backends_gives_two_entries(each_tree):
    each_tree.write("handlers.py", BACKENDS)
    each_tree.add(
        test_1="assert os.environ['BACKEND'] != 'gloo'", test_2="assert os.path.isdir(os.environ['TEMP_DIR'])"
    )
    run = each_tree.run()
    assert [(suite["variant"], run.tally("test_a", suite["variant"])) for suite in run.json["suites"]] == [
        ("gloo", {"failed": 1, "passed": 1}),
        ("nccl", {"passed": 2}),
    ]
    assert run.json["failed"] == 1


def test_a_process_for_each_test_goes_on_after_a_failure(each_tree):
    handle(each_tree, "run_test(name, folder, options, extra=['--subprocess'])")
    own_process = "assert not hasattr(T, 'used')\nT.used = True"
    each_tree.add(test_1="self.fail()", test_2=own_process, test_3=own_process)
    assert each_tree.run().tally() == each_tree.run("--no-fork").tally() == {"failed": 1, "passed": 2}


def test_a_handler_builds_before_its_suite_and_cleans_up_after_it(each_tree):
    build, clean = "subprocess.call(['touch', 'built'])", "os.remove('built')"
    handle(each_tree, f"{build} or subprocess.call([sys.executable, 'test_a.py']) or {clean}")
    each_tree.add(test_1="assert os.path.exists('built')\nassert not first_time('')")
    assert each_tree.run().tally() == {"flaky": 1}
    assert not (each_tree.root / "test/built").exists()


def test_unknown_variants_are_named_by_what_differs(tree):
    handle(tree, "sum(run_test(name, folder, options, env={**os.environ, 'MODE': mode}) for mode in 'ab')")
    tree.add(test_1="assert os.environ['MODE'] == 'a'")
    run = tree.run()
    assert (run.tally(), run.tally(variant="MODE=b")) == ({"passed": 1}, {"failed": 1})


def test_launches_from_a_pool_are_seen(tree):
    start = "get_context('spawn').Pool(2).apply_async(run_test, (name, folder, options)).get()"
    handler = f"CUSTOM_HANDLERS['test_a'] = lambda name, folder, options: {start}"
    tree.write("handlers.py", f"from multiprocessing import get_context\n{handler}")
    tree.add(test_1="self.fail()")
    assert tree.run().tally() == {"failed": 1}


def test_under_a_launcher_the_worst_rank_counts(each_tree):
    each_tree.write("launcher", 'RANK=0 "$@" & RANK=1 "$@"; code=$?; wait $! && exit $code')
    handle(each_tree, "run_test(name, folder, options, launcher=['sh', 'launcher'])")
    rank = "int(os.environ['RANK'])"
    each_tree.add(test_1=rank, test_2=f"assert {rank}", test_3=f"{rank} and os._exit(0)", test_4="self.skipTest('')")
    assert list(each_tree.run().outcomes().values()) == ["passed", "failed", "error", "skipped"]


def test_a_handler_that_fails_or_hangs_breaks_its_suite(tree):
    ends = ["subprocess.call(['false'])", "1 / 0", "os._exit(0)", f"subprocess.call({clock.SHELL_HANGS!r}, shell=True)"]
    suites = {f"test_{number}": end for number, end in enumerate(ends)}
    handler = "CUSTOM_HANDLERS['{}'] = lambda *args: run_test(*args) or {}\n"
    tree.write("handlers.py", "".join(handler.format(*each) for each in suites.items()))
    for name in suites:
        tree.add(name=name, test_1="pass")
    tree.prefix = clock.MOVABLE_CLOCK
    run = tree.run("--test-timeout", clock.LIMIT, "--jobs", 1)
    for name in suites:
        assert (run.code, run.tally(name), run.suite(name, "handler")["status"]) == (1, {"passed": 1}, "broken")
    assert "ran past the limit" in run.suite("test_3", "handler")["reason"]
    assert not tree.survivors()


def test_doctests_are_counted_one_by_one_and_keep_their_order(tree):
    example = 'def {}():\n    """\n    Example:\n        >>> {}\n        2\n    """\n'
    examples = {"good": "import sys; sys.two = 2; print(2)", "bad": "1 + 2", "after": "import sys; print(sys.two)"}
    tree.write("documented.py", "".join(example.format(*each) for each in examples.items()))
    call = "xdoctest.runner.doctest_module('documented.py', config={'style': 'google'}, argv=[]).get('n_failed')"
    tree.write("handlers.py", f"import xdoctest\nCUSTOM_HANDLERS['doctests'] = lambda *_: {call}")
    assert tree.run().outcomes("doctests") == {
        "Doctest.test_documented.good:0": "passed",
        "Doctest.test_documented.bad:0": "failed",
        "Doctest.test_documented.after:0": "passed",
    }


def test_every_start_of_a_handler_counts_against_one_allowance(tree):
    tree.add(test_1="assert 'GREETING' in os.environ and not (STATE / 'changed').exists()")
    handler = """
        def thrice(name, folder, options):
            run_test(name, folder, options)
            run_test(name, folder, options, env={key: os.environ[key] for key in os.environ if key != "GREETING"})
            Path(os.environ["STATE"], "changed").touch()
            return run_test(name, folder, options)
        CUSTOM_HANDLERS["test_a"] = thrice
    """
    tree.write("handlers.py", handler)
    rules = tree.rules('rule = [{suite = "test_a", action = "max_failed", max_failed = 1, reason = "Known"}]')
    run = tree.run("--rules", rules, GREETING="hello")
    assert (run.json["total"], run.json["reasons"]) == (3, ["2 failed tests in test_a, more than its max_failed = 1"])


def test_a_handler_that_polls_for_ever_meets_the_suites_limit(tree):
    tree.write(
        "handlers.py", 'def poll(*_):\n    while True: subprocess.call("true")\nCUSTOM_HANDLERS["test_a"] = poll'
    )
    assert tree.run("--suite-timeout", 2).suite(variant="handler")["status"] == "broken"
