"""Checks of what one recorded ATen call cannot show. Each is a function with a formula, and is compared as a whole."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .arrays import FLOATS, INTEGERS
from .calls import Call
from .models import LAPACK, SMALL_IMAGES, WIDTH, Input, Shape, between, definite, made, regular
from .samples import FOR_THREADS, Random

STEP = 2**-5  # of the quantised types. Inputs are whole steps, so that quantising them loses nothing.
QUANTISED = "torch.ops.quantized"
# These take a quantised tensor as they take any other.
_FOR_EITHER_TYPE = {
    **{name: f"torch.{name}({{}})" for name in ("relu", "sigmoid", "tanh")},
    **{name: f"F.{name}({{}})" for name in ("leaky_relu", "hardsigmoid", "gelu")},
    **{name: f"F.{name}({{}}, 3)" for name in ("max_pool2d", "avg_pool2d", "adaptive_avg_pool2d")},
    "clamp": "torch.clamp({}, -1, 1)",
    "mean": "torch.mean({}, (2, 3))",
    "interpolate": "F.interpolate({}, (13, 7), mode='bilinear')",
}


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


def factorisations(sizes: Sequence[int] = (5, 35)) -> Iterator[Recipe]:
    """Their vectors are not unique, but they must give the matrix back."""
    for size in sizes:
        square, wide, tall = regular(size), (size, size + 4), (3 * size, size)
        for name, matrices, expression in (
            ("eigh", [definite(size)], "(lambda w, v: v * w @ v.mH)(*torch.linalg.eigh(a))"),
            ("eig", [square], "(lambda w, v: v * w @ v.inverse())(*torch.linalg.eig(a))"),
            ("svd", [wide, tall], "(lambda u, s, vh: u * s @ vh)(*torch.linalg.svd(a, full_matrices=False))"),
            ("qr", [wide, tall], "torch.mm(*torch.linalg.qr(a))"),
            ("solve", [square], "a.mT @ torch.linalg.solve(a.mT, a)"),
            ("pinv", [square], "a @ torch.linalg.pinv(a) @ a"),
            ("lstsq", [square], "a.mT @ torch.linalg.lstsq(a.mT, a, driver='gels').solution"),
        ):
            for matrix in matrices:
                yield Recipe(f"linalg_{name}", f"lambda a: {expression}", "in_numpy(lambda a: a)", [matrix], LAPACK)


def _choices() -> Iterator[Recipe]:
    """Which of equal elements they choose is open, but it must be one of those."""
    for name, call in (("sort", "x.sort()"), ("topk", "x.topk(19)"), ("kthvalue", "x.kthvalue(9, keepdim=True)")):
        function, formula = f"lambda x: x.gather(1, {call}.indices)", f"lambda x: {call}.values"
        yield Recipe(name, function, formula, [(9, 531)], (*FLOATS, *INTEGERS))


def _sparse() -> Iterator[Recipe]:
    inputs = [(35, 35), (35, 35)]
    for layout in ("to_sparse", "to_sparse_csr"):
        a, b = f"a.triu().{layout}()", f"b.tril().{layout}()"
        for name, function, formula in (
            ("mm", f"{a} @ b", "a.triu() @ b"),
            ("mm", f"torch.smm({a}, b).to_dense()", "a.triu() @ b"),
            ("mm", f"torch.sparse.mm({a}, {b}).to_dense()", "a.triu() @ b.tril()"),
            ("add", f"({a} + {b}).to_dense()", "a.triu() + b.tril()"),
            ("add", f"b + {a}", "b + a.triu()"),
            ("mul", f"({a} * {b}).to_dense()", "a.triu() * b.tril()"),
        ):
            yield Recipe(f"sparse_{name}", f"lambda a, b: {function}", f"lambda a, b: {formula}", inputs, LAPACK)


def _steps(*shape: int) -> Input:
    def make(random: Random, dtype: str) -> object:
        array = between(-1.9, 1.9, *shape)(random, dtype)
        return array.with_values((array.values / STEP).round() * STEP)

    return make


def _quantised(values: str, zero: int, dtype: str = "quint8") -> str:
    return f"torch.quantize_per_tensor({values}, {STEP}, {zero}, torch.{dtype})"


def _in_steps(name: str, function: str, formula: str, shapes: Sequence[Shape], slack: float) -> Recipe:
    """The two expressions are of x and y."""
    inputs = [_steps(*shape) for shape in shapes]
    return Recipe(name, f"lambda x, y: {function}.dequantize()", f"lambda x, y: {formula}", inputs, ["float32"], slack)


def _quantised_operators() -> Iterator[Recipe]:
    """A result may be one of its steps off."""
    shapes, slack = [SMALL_IMAGES, SMALL_IMAGES], 2.1 * STEP
    for dtype, zero in (("quint8", 100), ("qint8", -9)):
        x, y, result = _quantised("x", zero, dtype), _quantised("y", zero, dtype), f"{2 * STEP}, {zero}"
        for name, arguments, formula in (
            ("add", f"{x}, {y}", "x + y"),
            ("add_relu", f"{x}, {y}", "(x + y).relu()"),
            ("mul", f"{x}, {y}", "x * y"),
            ("cat", f"[{x}, {y}], 1", "torch.cat([x, y], 1)"),
            ("hardswish", x, "F.hardswish(x)"),
            ("layer_norm", f"{x}, [9, 10], None, None, 1e-5", "F.layer_norm(x, [9, 10])"),
        ):
            yield _in_steps(f"quantized_{name}", f"{QUANTISED}.{name}({arguments}, {result})", formula, shapes, slack)
        channels_last = _quantised("x.contiguous(memory_format=torch.channels_last)", zero, dtype)
        for name, call in _FOR_EITHER_TYPE.items():
            for operand in (x, channels_last):
                yield _in_steps(f"quantized_{name}", call.format(operand), call.format("x"), shapes, slack)


def _quantised_layers() -> Iterator[Recipe]:
    """The numbers are small, since the kernels for x86 add pairs of products in 16 bits."""
    x, weight = _quantised("x", 64), _quantised("y", 0, "qint8")
    for name, options, shapes in (
        ("linear", "None", [(19, 131), (35, 131)]),
        ("conv2d", "None, [1, 1], [0, 0], [1, 1], 1", [SMALL_IMAGES, (7, 35, 2, 2)]),
    ):
        function = f"{QUANTISED}.{name}({x}, {QUANTISED}.{name}_prepack({weight}, {options}), 1.0, 128)"
        yield _in_steps(f"quantized_{name}", function, f"F.{name}(x, y)", shapes, 1.1)


def _quantising() -> Iterator[Recipe]:
    per_channel = f"torch.full([19], {STEP}), torch.full([19], {{}}, dtype=torch.int32), 0"
    for dtype, zero in (("quint8", 100), ("qint8", -9)):
        yield _in_steps("quantize_per_tensor", _quantised("x", zero, dtype), "x", [(FOR_THREADS,), ()], 0)
        function = f"torch.quantize_per_channel(x, {per_channel.format(zero)}, torch.{dtype})"
        yield _in_steps("quantize_per_channel", function, "x", [(19, 67), ()], 0)
    for each, parameters in (("tensor", f"{STEP}, 9"), ("channel", per_channel.format(9))):
        name = f"fake_quantize_per_{each}_affine"
        formula = f"x.clamp(-49 * {STEP}, 41 * {STEP})"
        yield _in_steps(name, f"torch.{name}(x, {parameters}, -40, 50)", formula, [(19, 67), ()], 0)


def _random() -> Iterator[Recipe]:
    """By the mean and the deviation of 40,009 numbers, which may be ten standard errors off."""
    for name, call, moments in (
        ("uniform", "x.uniform_(2, 5)", (3.5, 0.866)),
        ("normal", "x.normal_(3, 0.7)", (3.0, 0.7)),
        ("bernoulli", "x.bernoulli_(0.3)", (0.3, 0.458)),
        ("exponential", "x.exponential_(2)", (0.5, 0.5)),
        ("random", "x.random_(2, 5)", (3.0, 0.816)),
        ("multinomial", "torch.multinomial(torch.tensor([1.0, 3.0]).to(x), len(x), True)", (0.75, 0.433)),
        ("randperm", "torch.randperm(2 * len(x))[: len(x)] / len(x)", (1.0, 0.577)),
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


GROUPS = (factorisations, _choices, _sparse, _quantised_operators, _quantised_layers, _quantising, _random, _training)
RECIPES = [recipe for group in GROUPS for recipe in group()]
