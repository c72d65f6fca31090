from helpers import *


class T(Case):
    suite = "test_left_out"

    def test_fails(self):
        self.fail()


if __name__ == "__main__":
    run_tests()
