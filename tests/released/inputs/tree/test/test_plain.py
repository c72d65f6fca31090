from helpers import *


class T(Case):
    suite = "test_plain"

    def test_passes(self):
        pass

    @unittest.skip("Not here")
    def test_skipped(self):
        pass

    @unittest.expectedFailure
    def test_expected(self):
        self.fail()

    def test_skipped_by_rule(self):
        self.fail()


if __name__ == "__main__":
    run_tests()
