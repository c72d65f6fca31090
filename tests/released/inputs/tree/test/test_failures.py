from helpers import *


class T(Case):
    suite = "test_failures"

    def test_fails(self):
        self.assertEqual("größe <1>", 2)

    def test_raises(self):
        raise KeyError("key")

    def test_xfail_by_rule(self):
        self.fail()


if __name__ == "__main__":
    run_tests()
