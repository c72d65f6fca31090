from helpers import *


class T(Case):
    suite = "test_backends"

    def test_backend(self):
        self.assertEqual(os.environ["BACKEND"], "gloo")


if __name__ == "__main__":
    run_tests()
