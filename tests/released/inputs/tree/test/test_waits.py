from helpers import *


class T(Case):
    suite = "test_waits"

    def test_1_fails(self):
        self.fail()

    def test_2_waits(self):
        while (STATE / "hold").exists():
            (STATE / "waiting").touch()
            time.sleep(0.1)

    def test_3_passes(self):
        self.assertEqual(os.environ["GREETING"], "hello")


if __name__ == "__main__":
    run_tests()
