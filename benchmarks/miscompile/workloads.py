"""Everyday operations on inputs of a model's size. Each line is an operator's name and an expression."""

# x and y are matrices, p is positive, u lies between 0 and 1, and im, vol and seq are images, volumes and signals.
ANY_NUMBER = """
add x + y
sub x - y
mul x * y
maximum torch.maximum(x, y)
minimum torch.minimum(x, y)
clamp x.clamp(1, 3)
abs x.abs()
neg -x
sum x.sum()
sum x.sum(0)
sum x.sum(1)
amax x.amax(1)
amin x.amin(0)
max x.max()
cumsum x.cumsum(1)
addcmul x.addcmul(x, y, value=2)
remainder x % p
floor_divide x // p
pow x ** 3
relu x.relu()
index_add x.index_add(0, rows, y)
scatter_add x.scatter_add(1, columns, y)
index_put x.index_put([rows], y, accumulate=True)
mm x[:128, :256] @ y[:256, :128]
bmm x.view(-1, 8, 8) @ y.view(-1, 8, 8)
cross torch.linalg.cross(x.view(-1, 3), y.view(-1, 3))
"""
INTEGER = """
bitwise_and x & y
bitwise_or x | y
bitwise_xor x ^ y
"""
REAL_OR_COMPLEX = """
div x / p
sigmoid x.sigmoid()
tanh x.tanh()
reciprocal p.reciprocal()
rsqrt p.rsqrt()
lerp x.lerp(y, u)
addcdiv x.addcdiv(y, p, value=2)
mean x.mean(1)
var x.var(1)
std x.std(0)
prod (1 + x / 50).prod(1)
cumprod (1 + x / 50).cumprod(1)
linalg_vector_norm torch.linalg.vector_norm(x, dim=1)
fft_fft torch.fft.fft(x)
fft_rfft torch.fft.rfft(x)
"""
REAL = """
gelu F.gelu(x)
gelu F.gelu(x, approximate='tanh')
silu F.silu(x)
mish F.mish(x)
elu F.elu(x)
softplus F.softplus(x)
hardswish F.hardswish(x)
hardsigmoid F.hardsigmoid(x)
leaky_relu F.leaky_relu(x)
logsigmoid F.logsigmoid(x)
glu F.glu(x)
erf x.erf()
erfinv u.erfinv()
logit u.logit()
digamma p.digamma()
logaddexp x.logaddexp(y)
xlogy x.xlogy(p)
softmax x.softmax(1)
softmax x.softmax(0)
log_softmax x.log_softmax(1)
log_softmax x.log_softmax(0)
logcumsumexp x.logcumsumexp(1)
layer_norm F.layer_norm(x, [768], y[0], y[1])
group_norm F.group_norm(im, 8, y[0, :64], y[1, :64])
group_norm F.group_norm(last, 8, y[0, :64], y[1, :64])
batch_norm F.batch_norm(im, None, None, y[0, :64], y[1, :64], True)
batch_norm F.batch_norm(last, None, None, y[0, :64], y[1, :64], True)
batch_norm F.batch_norm(im, u[0, :64].detach(), p[0, :64].detach())
weight_norm torch._weight_norm(x, y[:, :1].contiguous(), 0)
avg_pool2d F.avg_pool2d(im, 3, 2)
avg_pool2d F.avg_pool2d(last, 3, 2)
avg_pool3d F.avg_pool3d(vol, 2)
max_pool2d F.max_pool2d(im, 3, 2)
max_pool2d F.max_pool2d(last, 3, 2)
adaptive_avg_pool2d F.adaptive_avg_pool2d(im, 7)
adaptive_avg_pool2d F.adaptive_avg_pool2d(last, 7)
interpolate F.interpolate(im, scale_factor=2, mode='bilinear')
interpolate F.interpolate(last, scale_factor=2, mode='bilinear')
interpolate F.interpolate(im, size=40, mode='bicubic')
interpolate F.interpolate(vol, scale_factor=2, mode='trilinear')
interpolate F.interpolate(im, scale_factor=2)
grid_sample F.grid_sample(im, u.view(-1)[:8192].view(4, 32, 32, 2), align_corners=False)
pad F.pad(im, [2, 2, 2, 2], 'reflect')
fold F.fold(seq[:, :63, :], [18, 18], 3)
conv2d F.conv2d(im[:1], y[:32, :576].reshape(32, 64, 3, 3))
conv_transpose2d F.conv_transpose2d(im[:1], y[:64, :72].reshape(64, 8, 3, 3))
embedding F.embedding(rows, x)
embedding_bag F.embedding_bag(rows.view(-1, 16), x)
mse_loss F.mse_loss(x, y, reduction='none')
smooth_l1_loss F.smooth_l1_loss(x, y, reduction='none')
huber_loss F.huber_loss(x, y, reduction='none')
binary_cross_entropy F.binary_cross_entropy(u, u.flip(0), reduction='none')
cdist torch.cdist(x[:64], y[:64], 1)
pdist F.pdist(x[:64])
scaled_dot_product_attention F.scaled_dot_product_attention(*[each.view(1, 12, 256, 64) for each in (x, y, u)])
"""
QUANTISED = """
quantize_per_tensor torch.quantize_per_tensor(x, 0.05, 100, torch.quint8)
quantized_add torch.ops.quantized.add(q, q, 0.1, 100)
quantized_mul torch.ops.quantized.mul(q, q, 0.1, 100)
quantized_avg_pool2d F.avg_pool2d(q, 3)
quantized_sigmoid q.sigmoid()
quantized_hardswish torch.ops.quantized.hardswish(q, 0.05, 100)
fake_quantize_per_tensor_affine torch.fake_quantize_per_tensor_affine(x, 0.05, 100, 0, 255)
"""
FLOATS = ("float32", "float32", "float64", "bfloat16", "float16")  # the commonest is drawn twice as often
INTEGERS, COMPLEX = ("int64", "int32", "int16", "int8", "uint8"), ("complex64", "complex128")
_TABLES = (
    (ANY_NUMBER, (*FLOATS, *INTEGERS, *COMPLEX)),
    (INTEGER, INTEGERS),
    (REAL_OR_COMPLEX, (*FLOATS, *COMPLEX)),
    (REAL, FLOATS),
    (QUANTISED, ("float32",)),
)
WORKLOADS = [(*line.split(maxsplit=1), dtypes) for table, dtypes in _TABLES for line in table.strip().split("\n")]
