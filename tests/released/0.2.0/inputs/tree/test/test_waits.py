import time

from torch.testing._internal.common_utils import TestCase, run_tests, state


class T(TestCase):
    suite = "test_waits"

    def test_1_passes(self):
        self.assertEqual(1 + 1, 2)

    def test_2_waits(self):
        while (state() / "hold").exists():
            (state() / "waiting").touch()
            time.sleep(0.1)

    def test_3_passes(self):
        self.assertEqual(1 + 1, 2)


if __name__ == "__main__":
    run_tests()
