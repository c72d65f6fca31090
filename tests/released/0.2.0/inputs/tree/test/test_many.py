from torch.testing._internal.common_utils import TestCase, run_tests


class T(TestCase):
    suite = "test_many"

    def check(self):
        self.assertEqual(1 + 1, 2)


for number in range(24):
    setattr(T, f"test_{number:02}", T.check)


if __name__ == "__main__":
    run_tests()
