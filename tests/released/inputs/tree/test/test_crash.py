from helpers import *


class T(Case):
    suite = "test_crash"

    def test_1_aborts(self):
        os.abort()

    def test_2_passes(self):
        pass


if __name__ == "__main__":
    run_tests()
