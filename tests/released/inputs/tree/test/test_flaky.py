from helpers import *


class T(Case):
    suite = "test_flaky"

    def test_second_time(self):
        if not (STATE / "tried").exists():
            (STATE / "tried").touch()
            self.fail("the first time")


if __name__ == "__main__":
    run_tests()
