"""The names of the figures that the smoke check speed measures. Results store them."""

Speeds = dict[str, float]

# In GFLOP/s, but for the element-wise ones, which are in billions of elements per second
PRODUCT, DOUBLE_PRODUCT, HALF_PRODUCT = "float32 product", "float64 product", "float16 product"
CONVOLUTION, ATTENTION, ELEMENTWISE, TRAINING = "convolution", "attention", "hardswish", "training step"
OPERATIONS = (PRODUCT, DOUBLE_PRODUCT, HALF_PRODUCT, CONVOLUTION, ATTENTION, ELEMENTWISE, TRAINING)
# What the machine can do
PEAK, ONEDNN, NUMPY_PRODUCT, NUMPY_EXP = "the core's peak", "oneDNN's product", "NumPy's product", "NumPy's exp"
THREADED = (PRODUCT, CONVOLUTION, TRAINING)
THREADS = "threads"


def working(operation: str) -> str:
    """The CPU time of all threads over that of the calling one."""
    return f"threads at work in the {operation}"
