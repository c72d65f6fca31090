"""Failure messages in the shapes that PyTorch's tests give them, and results made of them."""

from torchgate.model.results import Outcome, Result, Status, SuiteResult

from tests.support.results import ended

WRAPPED = "\n\nThe above exception was the direct cause of the following exception:\n\n"
HANDLED = "\n\nDuring handling of the above exception, another exception occurred:\n\n"


def tensors(absolute, relative, atol=1e-05, rtol=1.3e-06):
    allowed = [f" (up to {each} allowed)" if atol or rtol else "" for each in (atol, rtol)]
    return (
        f"AssertionError: Tensor-likes are not {'close' if atol or rtol else 'equal'}!\n\n"
        "Mismatched elements: 3 / 20 (15.0%)\n"
        f"Greatest absolute difference: {absolute} at index (3,){allowed[0]}\n"
        f"Greatest relative difference: {relative} at index (11,){allowed[1]}"
    )


def traceback(error, function="test_out", source="self.assertEqual(a, b)", for_each=True):
    wrapper = '  File "/x/common_device_type.py", line 9, in test_wrapper\n    return test()\n' * for_each
    frame = f'  File "/x/test_ops.py", line 5, in {function}\n    {source}\n'
    return f"Traceback (most recent call last):\n{wrapper}{frame}{error}"


def as_pytest(error, function="test_out"):
    lines = "".join(f"E       {line}\n" for line in error.split("\n"))
    source = f"    @ops(op_db)\n    def {function}(self, device, dtype, op):\n>       self.assertEqual(a, b)\n"
    return f"device = 'cpu'\n\n{source}{lines}\ntest_ops.py:5: AssertionError"


def stopped(first, frames, output=""):
    stack = "".join(f'  File "/x/{file}", line {line} in {function}\n' for file, line, function in frames)
    idle = 'Thread 0x01 (most recent call first):\n  File "/x/threading.py", line 1 in wait\n\n'
    return f"{first}\n{idle}Current thread 0x02 (most recent call first):\n{stack}Its output ended with:\n{output}"


WRONG, NEAR = traceback(tensors(999.0, 2.0)), traceback(tensors(3e-05, 0.0004))
PASSING = {f"T.test_passes_{number}": ("passed", "") for number in range(20)}
ABORTED = "The process ended with signal 6 (Aborted) during this test."


def results(**suites):
    """Each suite is a dict of the messages of failed tests, or of outcomes with messages."""
    made = ended()
    for name, tests in suites.items():
        pairs = {test: value if isinstance(value, tuple) else ("failed", value) for test, value in tests.items()}
        listed = {test: Result(Outcome(outcome), 0, message, 1) for test, (outcome, message) in pairs.items()}
        made.suites[name, None] = SuiteResult(name, None, Status.RAN, "", tests=listed, done=True)
    return made
