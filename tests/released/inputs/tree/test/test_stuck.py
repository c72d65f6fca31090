from helpers import *


class T(Case):
    suite = "test_stuck"

    def test_1_hangs(self):
        time.sleep(999)

    def test_2_has_no_time_left(self):
        pass


if __name__ == "__main__":
    run_tests()
