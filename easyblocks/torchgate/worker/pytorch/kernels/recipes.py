"""Checks of what one recorded ATen call cannot show. Each is a function with a formula, and is compared as a whole."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .arrays import FLOATS, INTEGERS
from .calls import Call
from .models import LAPACK, SMALL_IMAGES, WIDTH, Input, between, definite, made, regular
from .samples import FOR_THREADS, Random

STEP = 2**-5  # of the quantised types. Inputs are whole steps, so that quantising them loses nothing.


class Recipe(NamedTuple):
    name: str
    function: str
    formula: str
    inputs: Sequence[Input]
    dtypes: Sequence[str] = FLOATS
    slack: float = 0.0

    def call(self, random: Random, dtype: str) -> Call:
        args = [made(each, random, dtype) for each in self.inputs]
        return Call(self.name, self.function, args, {}, self.formula, self.slack)


def _factorisations() -> Iterator[Recipe]:
    """Their vectors are not unique, but they must give the matrix back."""
    same = "lambda a: a"
    for size in (5, 35):
        eigh = "lambda a: (lambda w, v: v * w @ v.mH)(*torch.linalg.eigh(a))"
        yield Recipe("linalg_eigh", eigh, same, [definite(size)], LAPACK)
        eig = "lambda a: (lambda w, v: v * w @ v.inverse())(*torch.linalg.eig(a))"
        yield Recipe("linalg_eig", eig, same, [regular(size)], LAPACK)
        for shape in ((size, size + 4), (3 * size, size)):
            svd = "lambda a: (lambda u, s, vh: u * s @ vh)(*torch.linalg.svd(a, full_matrices=False))"
            yield Recipe("linalg_svd", svd, same, [shape], LAPACK)
            yield Recipe("linalg_qr", "lambda a: torch.mm(*torch.linalg.qr(a))", same, [shape], LAPACK)
        yield Recipe(
            "linalg_solve",
            "lambda a, b: a @ torch.linalg.solve(a, b)",
            "lambda a, b: b",
            [regular(size), (size, 3)],
            LAPACK,
        )
        yield Recipe("linalg_pinv", "lambda a: a @ torch.linalg.pinv(a) @ a", same, [regular(size)], LAPACK)
        lstsq = "lambda a, b: a @ torch.linalg.lstsq(a, b, driver='gels').solution"
        yield Recipe("linalg_lstsq", lstsq, "lambda a, b: b", [regular(size), (size, 3)], LAPACK)
    # Which of equal elements they choose is open, but it must be one of those.
    for name, call in (("sort", "x.sort()"), ("topk", "x.topk(19)"), ("kthvalue", "x.kthvalue(9, keepdim=True)")):
        function, formula = f"lambda x: x.gather(1, {call}.indices)", f"lambda x: {call}.values"
        yield Recipe(name, function, formula, [(9, 531)], (*FLOATS, *INTEGERS))


def _sparse() -> Iterator[Recipe]:
    for layout in ("to_sparse", "to_sparse_csr"):
        a, b = f"a.triu().{layout}()", f"b.tril().{layout}()"
        for name, function, formula in (
            ("mm", f"{a} @ b", "a.triu() @ b"),
            ("mm", f"torch.sparse.mm({a}, {b}).to_dense()", "a.triu() @ b.tril()"),
            ("add", f"({a} + {b}).to_dense()", "a.triu() + b.tril()"),
            ("add", f"b + {a}", "b + a.triu()"),
            ("mul", f"({a} * {b}).to_dense()", "a.triu() * b.tril()"),
        ):
            yield Recipe(
                f"sparse_{name}", f"lambda a, b: {function}", f"lambda a, b: {formula}", [(35, 35)] * 2, LAPACK
            )
    function = "lambda a, b: torch.smm(a.triu().to_sparse(), b).to_dense()"
    yield Recipe("sparse_mm", function, "lambda a, b: a.triu() @ b", [(35, 35)] * 2, LAPACK)


def _steps(*shape: int) -> Input:
    def make(random: Random, dtype: str) -> object:
        array = between(-1.9, 1.9, *shape)(random, dtype)
        return array.with_values((array.values / STEP).round() * STEP)

    return make


def _quantised() -> Iterator[Recipe]:
    """A result may be one step off."""
    result, ops = f"{STEP}, 128", "torch.ops.quantized"
    for dtype, zero in (("quint8", 100), ("qint8", -9)):
        x, y = (f"torch.quantize_per_tensor({name}, {STEP}, {zero}, torch.{dtype})" for name in "xy")
        result = f"{STEP}, {zero + 20}"
        functions = {
            "add": (f"{ops}.add({x}, {y}, {2 * STEP}, {zero})", "x + y"),
            "add_relu": (f"{ops}.add_relu({x}, {y}, {2 * STEP}, {zero})", "(x + y).relu()"),
            "mul": (f"{ops}.mul({x}, {y}, {2 * STEP}, {zero})", "x * y"),
            "cat": (f"{ops}.cat([{x}, {y}], 1, {result})", "torch.cat([x, y], 1)"),
            "hardswish": (f"{ops}.hardswish({x}, {result})", "F.hardswish(x)"),
            "layer_norm": (f"{ops}.layer_norm({x}, [9, 10], None, None, 1e-5, {result})", "F.layer_norm(x, [9, 10])"),
        }
        for call in (
            *("torch.relu({})", "torch.sigmoid({})", "torch.tanh({})", "torch.clamp({}, -1, 1)", "F.leaky_relu({})"),
            *("F.hardsigmoid({})", "F.gelu({})", "torch.mean({}, (2, 3))", "F.max_pool2d({}, 3)"),
            *("F.avg_pool2d({}, 3)", "F.adaptive_avg_pool2d({}, 4)", "F.interpolate({}, (13, 7), mode='bilinear')"),
        ):
            functions[call.partition(".")[2].partition("(")[0]] = call.format(x), call.format("x")
        for name, (function, formula) in functions.items():
            function, formula = f"lambda x, y: {function}.dequantize()", f"lambda x, y: {formula}"
            for last in (
                ("", ".contiguous(memory_format=torch.channels_last)") if "pool" in name or "interp" in name else ("",)
            ):
                laid_out = function.replace("(x, ", f"(x{last}, ")
                yield Recipe(
                    f"quantized_{name}", laid_out, formula, [_steps(*SMALL_IMAGES)] * 2, ["float32"], 2.1 * STEP
                )
        function = f"lambda x: {x}.dequantize()"
        yield Recipe("quantize_per_tensor", function, "lambda x: x", [_steps(FOR_THREADS)], ["float32"])
        scales = f"torch.full([19], {STEP}), torch.full([19], {zero}, dtype=torch.int32), 0"
        function = f"lambda x: torch.quantize_per_channel(x, {scales}, torch.{dtype}).dequantize()"
        yield Recipe("quantize_per_channel", function, "lambda x: x", [_steps(19, 67)], ["float32"])
    for name, parameters in (("tensor", f"{STEP}, 9"), ("channel", scales.replace("-9", "9"))):
        function = f"lambda x: torch.fake_quantize_per_{name}_affine(x, {parameters}, -40, 50)"
        formula = f"lambda x: x.clamp(-49 * {STEP}, 41 * {STEP})"
        yield Recipe(f"fake_quantize_per_{name}_affine", function, formula, [_steps(19, 67)], ["float32"])
    # Small weights, since the x86 kernels add pairs of products in 16 bits.
    x = f"torch.quantize_per_tensor(x, {STEP}, 64, torch.quint8)"
    w = f"torch.quantize_per_tensor(w, {STEP}, 0, torch.qint8)"
    function = f"lambda x, w: {ops}.linear({x}, {ops}.linear_prepack({w}, None), 1.0, 128).dequantize()"
    yield Recipe("quantized_linear", function, "F.linear", [_steps(19, 131), _steps(35, 131)], ["float32"], 1.1)
    packed = f"{ops}.conv2d_prepack({w}, None, [1, 1], [0, 0], [1, 1], 1)"
    function = f"lambda x, w: {ops}.conv2d({x}, {packed}, 1.0, 128).dequantize()"
    yield Recipe(
        "quantized_conv2d", function, "F.conv2d", [_steps(*SMALL_IMAGES), _steps(7, 35, 2, 2)], ["float32"], 1.1
    )


def _random() -> Iterator[Recipe]:
    """By the mean and the deviation of 40,009 numbers, which may be ten standard errors off."""
    for name, call, moments in (
        ("uniform", "x.uniform_(2, 5)", (3.5, 0.866)),
        ("normal", "x.normal_(3, 0.7)", (3.0, 0.7)),
        ("bernoulli", "x.bernoulli_(0.3)", (0.3, 0.458)),
        ("exponential", "x.exponential_(2)", (0.5, 0.5)),
        ("random", "x.random_(2, 5)", (3.0, 0.816)),
        ("dropout", "F.dropout(torch.ones_like(x), 0.3)", (1.0, 0.655)),
    ):
        function = f"lambda x: torch.std_mean({call}.double())[::-1]"
        yield Recipe(name, function, f"lambda x: {moments}", [(FOR_THREADS,)], FLOATS, 0.05)


def _training() -> Iterator[Recipe]:
    state = [WIDTH, WIDTH, WIDTH, between(0.5, 2, 531)]  # a parameter, its gradient, and two averages
    tensors, common = "[p], [g], [m], [v], [], [torch.tensor(2.0)]", "lr=0.5, weight_decay=0.1, maximize=False"
    adam = "{0} - 0.5 * (0.9 * m + 0.1 * {1}) / (1 - 0.9**2) / ((0.8 * v + 0.2 * {1}**2) / (1 - 0.8**2)) ** 0.5"
    decayed, betas = "(g + 0.1 * p)", "beta1=0.9, beta2=0.8, eps=0.0, amsgrad=False"
    sgd = "[p], [g], [m], momentum=0.9, dampening=0.0, nesterov=False, is_first_step=False"
    for name, arguments, formula in (
        ("adam", f"{tensors}, {betas}", adam.format("p", decayed)),
        ("adamw", f"{tensors}, {betas}", adam.format("0.95 * p", "g")),
        ("sgd", sgd, f"p - 0.5 * (0.9 * m + {decayed})"),
    ):
        function = f"lambda p, g, m, v: torch._fused_{name}_({arguments}, {common}) or p"
        yield Recipe(f"fused_{name}", function, f"in_numpy(lambda p, g, m, v: {formula})", state)
    function = "lambda x, mean, var: (F.batch_norm(x, mean, var, training=True, momentum=0.5), mean, var)[1:]"
    formula = "lambda x, mean, var: ((mean + x.mean((0, 2, 3))) / 2, (var + x.var((0, 2, 3))) / 2)"
    yield Recipe("batch_norm", function, formula, [SMALL_IMAGES, (35,), between(0.5, 2, 35)])
    function = "lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True)"
    formula = "lambda q, k, v: (q @ k.mT / 4).masked_fill(torch.ones(35, 35).triu(1) > 0, -np.inf).softmax(-1) @ v"
    yield Recipe("scaled_dot_product_attention", function, formula, [(1, 2, 35, 16)] * 3)
    weights = [between(-0.3, 0.3, 76, 19)] * 2
    function = "lambda x, h, *w: torch.lstm(x, (h, h), w, False, 1, 0, False, False, False)[1]"
    formula = "lambda x, h, *w: torch.lstm_cell(x[1], torch.lstm_cell(x[0], (h[0], h[0]), *w), *w)[0]"
    yield Recipe("lstm", function, formula, [(2, 9, 19), (1, 9, 19), *weights], FLOATS[:2])


RECIPES = [recipe for group in (_factorisations, _sparse, _quantised, _random, _training) for recipe in group()]
