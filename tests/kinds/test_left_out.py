"""Suites that run_test.py leaves out for a build."""


def test_a_suite_is_known_although_the_tree_removes_it_from_its_own_list(tree):
    tree.add(test_1="pass")
    tree.add(name="test_b", test_1="pass")
    handlers = """
        plain_args = parse_args
        def parse_args():
            return argparse.Namespace(**vars(plain_args()), include=TESTS)
        def get_selected_tests(options):
            if "test_b" in options.include:
                options.include.remove("test_b")
            return options.include
    """
    tree.write("handlers.py", handlers)
    assert {suite["name"]: suite["status"] for suite in tree.plan()["suites"]} == {
        "test_a": "selected",
        "test_b": "excluded",
    }
