import unittest

from torch.testing._internal.common_utils import TestCase, run_tests


class T(TestCase):
    suite = "test_plain"

    def test_passes(self):
        self.assertEqual(1 + 1, 2)

    def test_fails(self):
        self.fail("as it always has")

    @unittest.skip("Not here")
    def test_skipped(self):
        self.fail()

    @unittest.expectedFailure
    def test_expected(self):
        self.fail()

    def test_skipped_by_rule(self):
        self.fail()


if __name__ == "__main__":
    run_tests()
