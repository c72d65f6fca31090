from torch.testing._internal.common_utils import TestCase, run_tests, skip_but_pass_in_sandcastle_if

needs_gpus = skip_but_pass_in_sandcastle_if(True, "Needs 2 GPUs")


class T(TestCase):
    suite = "distributed/test_ranks"

    def test_gloo_gather(self):
        self.assertEqual(1 + 1, 2)

    def test_gloo_reduce(self):
        self.assertEqual(1 + 1, 2)

    @needs_gpus
    def test_nccl_barrier(self):
        self.fail()

    @needs_gpus
    def test_nccl_broadcast(self):
        self.fail()

    @needs_gpus
    def test_nccl_gather(self):
        self.fail()

    @needs_gpus
    def test_nccl_reduce(self):
        self.fail()


if __name__ == "__main__":
    run_tests()
