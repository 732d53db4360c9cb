"""Expressions on the inputs x, y, z, u, v and w, for record.py.

Each entry is the inputs, the expressions, and then perhaps "script" (the default is to trace) and
the oldest opset that has what they need (the default is 11). Inputs after a "|" are a further run,
for which the axes that differ are made dynamic.
"""


def each(template, names):
    return ", ".join(template.replace("@", name) for name in names.split())


COMPARE = "x == y, x != y, x < y, x <= y, x > y, x >= y"
DIVIDE = (
    "x / y, x // y, x % y, x.fmod(y), x.div(y, rounding_mode='trunc'), "
    "x.div(y, rounding_mode='floor'), x.true_divide(y), x // 3, x % -3, 7 % x, 7 / x"
)
ARITHMETIC = "x + y, x - y, x * y, x.add(y, alpha=2), x.sub(y, alpha=3), 2 - x, x * 2.5, x + 1"

ELEMENTWISE = [
    ("f2x3", each("x.@()", "abs neg sign sgn floor ceil round trunc frac square exp exp2 expm1")),
    ("f5", each("x.@()", "sin cos tan atan sinh cosh tanh asinh erf erfc sigmoid reciprocal")),
    ("p2x2", each("x.@()", "log log2 log10 log1p sqrt rsqrt") + ", (x + 1).acosh()"),
    ("f4", each("(x / 4).@()", "asin acos atanh")),
    ("l4", each("x.@()", "abs neg sign floor round exp sigmoid square isnan isinf isfinite")),
    ("l3", "(2 ** x.abs()).log2().floor(), x ** 2, x.float() ** x"),
    ("f6 k6", each("(x * y.roll(1) / y).@()", "isnan isinf isfinite nan_to_num")),
    ("f2x3 f3", ARITHMETIC),
    ("l2x3 f3", ARITHMETIC),
    ("i2x3 l", ARITHMETIC),
    ("i3 l3", ARITHMETIC),
    ("f3 d", ARITHMETIC),
    ("f d", ARITHMETIC),
    ("l3 d", ARITHMETIC),
    ("h3 f", ARITHMETIC),
    ("i3 l", ARITHMETIC, "script"),
    ("f d", ARITHMETIC, "script"),
    ("l3 f", ARITHMETIC, "script"),
    ("u3 i3", "x + y, x * y, x > y, x * 0.5"),
    ("b4 b4", "x + y, x * y, x + 1, x * 1.5, x & y, x | y, x ^ y, ~x, x.maximum(y), x.minimum(y)"),
    ("l12 l12", DIVIDE),
    ("i2x6 l6", DIVIDE, 14),
    ("f12 f12", DIVIDE),
    ("l6 f6", DIVIDE),
    ("l3", "(x * 123456789012345678).fmod(1000), (x * 123456789012345678) // 1000"),
    ("f3", "(x * 0 + 1) // 0.1, x // 0, x ** 2, x ** -1, 2 ** x, x.abs() ** 0.5, x.multiply(x)"),
    ("f2x3 f3", COMPARE),
    ("l6 f6", COMPARE + ", x > 0.5, x == 2"),
    ("b6 b6", COMPARE),
    ("f4 l4", each("x.logical_@(y > 0)", "and or xor") + ", x.logical_not()"),
    ("l4 l4", "x & y, x | y, x ^ y, x.bitwise_and(3), x.bitwise_or(y), x.bitwise_xor(y)", 18),
    ("l4", "~x, x << 2, x >> 1"),
    ("f8 f8", "x.atan2(y), x.maximum(y), x.minimum(y), x.max(y), x.min(y), x.lerp(y, 0.25)"),
    ("f6 f6", "x.clamp(-1, 1), x.clamp(min=0), x.clip(max=0.5), x.clamp(y, y + 1), x.clamp(2, 1)"),
    ("l6", "x.clamp(-2, 3), x.clamp_min(0), x.clamp_max(1), x.clamp(-0.5, 0.5), (x / 0).clamp(0)"),
    ("f4 f4", "x.hypot(y), x.logaddexp(y), x.logaddexp(x), (x.abs() / 4).logit(), x.logit(0.1)"),
    ("f3 f3 f2x3", "x.addcmul(y, z, value=2), x.addcdiv(y, z, value=0.5)"),
    (
        "f2x3 b3 l2x1",
        "x.where(y, z), torch.where(y, 1, 2.5), x.masked_fill(y, -1e9), y.where(y, ~y)",
    ),
    ("f3", "x * 0 + torch.tensor(torch.finfo(x.dtype).min) == torch.finfo(x.dtype).min"),
    ("l20", "((x.abs() * 0 + 16).log() / math.log(16)).long()"),
]

ACTIVATIONS = [
    ("f2x4", each("F.@(x * 3)", "relu relu6 elu selu celu gelu silu mish hardsigmoid hardswish")),
    ("f2x4", each("F.@(x)", "hardtanh leaky_relu softplus logsigmoid hardshrink softshrink glu")),
    ("f6", "F.gelu(x, approximate='tanh'), F.elu(x, 2.0), F.celu(x, 2.0), F.softplus(x * 9, 2, 5)"),
    ("l6", "x.relu(), F.hardtanh(x, -2, 3)"),
    ("f2x3x2 f3", "F.prelu(x, y), F.prelu(x, y[:1]), F.threshold(x, 0.5, 7), F.glu(x, 0)"),
    ("f2x3x4", "x.softmax(1), x.softmax(-1), x.log_softmax(0), x.softmax(-2, torch.float64)"),
    ("f2x3x4", each("torch.@(x, 0.5, False)", "dropout feature_dropout alpha_dropout")),
    ("f3", "torch.feature_alpha_dropout(x, 0.5, False), x.sum().softmax(0)"),
]

SHAPES = [
    ("f2x3x4 | f3x3x4", "x.view(-1, 4), x.reshape(x.size(0), -1), x.view_as(x.mT), x.ravel()"),
    ("f2x3x4 | f3x5x4", "x.flatten(), x.flatten(1), x.flatten(0, 1), x.flatten(-2, -2)"),
    ("f2x3x4 | f0x3x4", "x.reshape(3, x.size(0), 4), x.flatten(0, 1), x.sum(1), x[:, 1]", 14),
    ("l2x6", "x.unflatten(1, (2, -1)), x.unflatten(-2, (1, 2)), x.reshape_as(x.t()), x.T"),
    ("f1x3x1", "x.squeeze(), x.squeeze(-1), x.squeeze(1), x.squeeze((0, 2)), x.unsqueeze(-1)"),
    ("f2x1 | f3x1", "x.squeeze(), x.squeeze(0), x.unsqueeze(1)"),
    ("f2x3 | f1x3", "x.squeeze(0).sum(0)", "script"),
    ("b2x3x4", "x.permute(2, 0, -2), x.transpose(-1, 0), x.swapaxes(0, 1), x.swapdims(1, 2)"),
    ("f2x3x4", "x.movedim(0, -1), x.moveaxis((0, 1), (2, 0)), x.contiguous(), x.clone().detach()"),
    ("f2x1 f2x3 | f4x1 f4x3", "x.expand(2, -1, 3), x.expand_as(y), x.broadcast_to(y.shape)"),
    ("f3x4 l3x1 | f2x5 l2x2", "x.diff(), x.diff(2, 0), x.diff(3, prepend=y, append=x), x.diff(0)"),
    ("b2x3 f4", "x.diff(), y.diff(5), y.diff(0, prepend=y), y.vdot(y)"),
    ("l2x3", "x.repeat(2, 1, 2), x.tile((2,)), x.flip(0, -1), x.roll(1), x.roll((-1, 7), (0, 1))"),
    (
        "f2x3 k3",
        "x.repeat_interleave(2), x.repeat_interleave(2, 0), x.repeat_interleave(y + 1, -1)",
    ),
    ("f1x8x2x2", "F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 2), F.pixel_shuffle(x[0], 2)"),
    ("f1x6x2x2", "F.channel_shuffle(x, 2), x.unfold(1, 3, 2), x.unfold(-1, 1, 1)"),
    ("f2x3x4 b3x3", "x.tril(), x.triu(1), x.tril(-1), y.triu()"),
    ("f2x3 | f4x3", "torch._shape_as_tensor(x), x * x.numel(), x + x.size(-2) // 2"),
    ("f2x3", "x.dim(), len(x), x.is_floating_point(), x.to(x.long().dtype), x.shape[1]", "script"),
    ("f2x3 l2x3", "torch.cat([x, y], -1), torch.stack([x, y, x], -1), torch.concat([x, x])"),
    ("f2x3 f0", "torch.cat([y, x]), torch.hstack([x, x]), torch.vstack([x[0], x[1]])"),
    ("f2x7", "x.split(3, 1), x.split([2, 5], -1), x.chunk(3, 1), x.chunk(4), x.unbind(0)"),
    ("f7x2 | f8x2", "x.split(3), x.chunk(2), x.tensor_split(3), x.tensor_split([1, 5])"),
    (
        "f4x2 | f5x2",
        "torch.cat(x.split(2), 0), torch.stack(x.unbind(0), 1), x.chunk(2)[1]",
        "script",
    ),
    ("f5x2 | f0x2", "torch.cat(x.split(2), 0), x.sum() + len(x.split(2))", "script"),
    ("f2x4", "torch.unsafe_chunk(x, 2, 1), torch.unsafe_split(x, 3, 1), torch.concatenate([x, x])"),
    ("f2 f3", "torch.meshgrid(x, y, indexing='ij'), torch.meshgrid(x, y, indexing='xy')"),
    ("f2x1 l3", "torch.broadcast_tensors(x, y), torch.ops.aten._unsafe_view(x, [2]), x[...]"),
    ("f2", "x.data, x.cpu(), x.resolve_conj(), x.resolve_neg(), x.nonzero()", "script"),
]

INDEXING = [
    ("f4x5 | f6x5", "x[1:], x[:, -2:], x[::2, 1:4:2], x[-1], x[..., 0], x[: x.size(0) - 1], x[9:]"),
    ("f4x5 k3", "x.narrow(1, 1, 2), x.narrow(0, -2, 2), x.index_select(-1, y), x.take(y + 7)"),
    ("f3x4x5 k2 k3x1", "x[y], x[:, y - 2], x[y, z], x[:, z, y], x[y, :, z], x[y, y, y]"),
    ("f2x3x2x4 k2 k3x1", "x[:, y, z], x[:, y, :, z], x[..., y, y]"),
    ("f3x4 b3x4 b3", "x[y], x[z], x.masked_select(y), x.masked_select(z[:, None]), y.nonzero()"),
    ("f3x4", "torch.where(x > 0), x.topk(2), x.topk(2, 0, False), x.sort(), x.argsort(0, True)"),
    (
        "f3x4 k2x3",
        "x.gather(1, y), x.gather(-2, y), F.embedding(y, x), F.one_hot(y, 3), F.one_hot(y)",
    ),
    ("f3x4 k1x3 f2x4", "x.scatter(0, y, z), x.scatter(-2, y, 7), x.index_fill(1, y[0], -1)"),
    ("f3x4 k2x3 f2x4", "x.scatter_add(1, y, z), x.index_add(0, y[:, 0], z, alpha=2)", 16),
    ("f3x4 k2x3 f2x3", each("x.scatter_reduce(1, y, z, '@')", "sum prod amax amin"), 18),
    ("f3x4 f3x2", "x.index_copy(1, torch.arange(2) * 3, y), x.masked_scatter(x > 1, x * 2)"),
    ("f3x4 f3x2", "x.slice_scatter(y, 1, 1, 3), x.slice_scatter(y, -1, 0, 4, 2)"),
    (
        "f3x4 f4",
        "x.select_scatter(y, 0, -1), x.select_scatter(y, 0, 0), x.index_put((x > 0,), y[0])",
    ),
    (
        "f3x4 k1x2",
        "x.take_along_dim(y, 1), x.take_along_dim(y), y.diag(1), x[0].diag(), x.diag_embed()",
    ),
    ("f3x2x4 | f5x2x4", "x.diagonal(), x.diagonal(1, -1, 0), x.diagonal(-2, 0, 2)"),
    ("l2x4 l3", "torch.bucketize(x, y.sort()[0]), torch.searchsorted(x.sort()[0], x, right=True)"),
    ("l2x4 l6", "torch.isin(x, y), torch.isin(x, y, invert=True)"),
    ("f3x4 k5 f5", "x.index_put((y, y + 1), z, True)", 16),
]

CREATION = [
    (
        "f2x3 | f4x3",
        each("torch.@_like(x)", "zeros ones") + ", torch.full_like(x, 2, dtype=torch.int32)",
    ),
    ("l2x3 | l4x3", "x.new_zeros(x.size(0)), x.new_ones(()), x.new_full((2,), 3), x.new_empty(0)"),
    ("f2 | f3", "torch.zeros(x.shape), torch.ones(2, x.size(0), dtype=torch.bool), torch.empty(0)"),
    (
        "f2",
        "torch.full((2,), 3), torch.full((2,), 1.5), torch.empty_like(x).fill_(2), torch.eye(2, 3)",
    ),
    (
        "f2 | f5",
        "torch.arange(x.size(0)), torch.arange(1, x.size(0), 2).float(), torch.eye(x.size(0))",
    ),
    ("f2", "torch.arange(0, 1, 0.1), torch.arange(5, 0, -2), torch.linspace(-1, 2, 5)"),
    ("f2 | f3", "torch.tensor([x.size(0), 2]), torch.tensor(0.5), torch.as_tensor(x)", "script"),
    (
        "f3 l1",
        "x.long(), x.bool(), x.to(y), y.type_as(x), x.to('cpu', torch.float64), x.half().cpu()",
    ),
    ("f1 l", "int(x), float(y), bool(x), y.item() + 1, torch.scalar_tensor(2)", "script"),
    (
        "f40",
        "torch.rand(3) < 1, torch.rand_like(x) >= 0, torch.randn(2) * 0, torch.randn_like(x) < 99",
    ),
]

REDUCTIONS = [
    (
        "f2x3x4",
        "x.sum(), x.sum(-1), x.sum((0, 2), True), x.mean(), x.mean((-1, 0)), x.prod(1, True)",
    ),
    (
        "i2x3 b2x3",
        "x.sum(0), y.sum(), x.prod(), x.sum(dtype=torch.float32), y.cumsum(1), x.cumsum(0)",
    ),
    ("f2x3x4", "x.max(), x.min(), x.max(1), x.min(-1, True), x.amax((0, 1)), x.amin(-1, True)"),
    ("l3x4 b2x3", "x.max(0), x.argmax(), x.argmin(1), x.argmax(-1, True), y.max(), y.max(1)", 12),
    ("b3x2 f2x2", "x.any(), x.all(), x.any(1), x.all(0, True), y.all(), x.count_nonzero(0)"),
    ("f2x3x4 | f3x3x4", "x.var(), x.std(1), x.var((0, 2), False, True), x.var(-1, correction=2)"),
    (
        "f3x4",
        "torch.var_mean(x, 1), torch.std_mean(x, 0, keepdim=True), x.logsumexp(-1), x.cumsum(-1)",
    ),
    ("f3x4", "x.norm(), x.norm(1, 0), x.norm(3, -1, True), x.norm(math.inf, 1), x.norm(0, 1)"),
    ("f3x4", "torch.linalg.norm(x, dim=1), F.normalize(x), torch.frobenius_norm(x, [0, 1])"),
    ("f3x4 f4", "F.cosine_similarity(x, y, -1), torch.ops.aten.norm(x, 2, [1], False)"),
    ("f2x3x4 f3x4", "torch.cdist(x, y), torch.cdist(y, y, 1.0), F.pairwise_distance(x, y)"),
    ("f", "x.sum(), x.sum(0), x.max(), x.mean(), x.cumsum(0), x.argmax(0)"),
]

NETWORKS = [
    ("f2x3 f4x3 f4", "F.linear(x, y, z), F.linear(x[None], y, z), F.linear(x[0], y), x @ y.T"),
    ("f2x3 f3x4 f4", "x.mm(y), z.addmm(x, y, beta=2, alpha=3), y.mv(z), z.dot(z), z.outer(x[0])"),
    ("f2x3 f3", "x[:, 0].addmv(x, y), y.ger(y)"),
    ("f2x2x3 f2x3x2", "x.bmm(y), x[..., :2].baddbmm(x, y, alpha=0.5), x.long() @ y.long()"),
    ("f2x2x3 f3x4", "torch.einsum('b i j, jk -> bki', x, y), torch.einsum('...j,jk', x, y)", 12),
    ("f1x4x7 f2x2x3 f2", "F.conv1d(x, y, z, 2, 1, 2, 2), F.conv1d(x[0], y, None, groups=2)"),
    ("f1x2x5x4 f3x2x2x3", "F.conv2d(x, y, None, (2, 1), (0, 1)), F.conv2d(x, y, padding='same')"),
    ("f1x2x5x4 f3x2x2x3", "F.conv2d(x, y, stride=2), F.conv2d(x, y, padding='valid')", "script"),
    ("f1x1x3x3x3 f1x1x2x2x2", "F.conv3d(x, y), F.conv_transpose3d(x, y)", "script"),
    ("f1x2x3 f2x2x2", "torch.convolution(x, y, None, [1], [1], [1], True, [0], 1)", "script"),
    ("f1x2x3 f2x2x2", "F.conv1d(x, y), F.conv_transpose1d(x, y, stride=2)", "script"),
    ("f1x2x3x3 f2x2x3x2 f4", "F.conv_transpose2d(x, y, z, 2, 1, 1, 2, (1, 2))"),
    ("f1x2x3x3 f2x2x3x2 f4", "F.conv_transpose2d(x, y, z, 2, 1, 1, 2, (1, 2))", "script"),
    (
        "f1x1x5x6 | f1x1x6x7",
        "F.max_pool2d(x, 2), F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, 2, 1, 0, 2)",
    ),
    ("f1x1x5x6 | f1x1x6x7", each("F.max_pool2d(x, @, ceil_mode=True)", "3,2 2,2,1 2,3,1,2 1,2")),
    (
        "f1x1x5x6 | f1x1x6x7",
        each("F.avg_pool2d(x, @)", "2 3,2,1 3,2,1,True 2,2,1,True 3,2,1,True,False"),
    ),
    (
        "f2x7",
        "F.max_pool1d(x, 2), F.avg_pool1d(x, 3, 2), F.max_pool1d(x, 2, return_indices=True)[0]",
    ),
    (
        "f1x2x4x2",
        "F.max_pool3d(x, 2), F.avg_pool3d(x, 2), F.max_pool3d(x, 2, return_indices=True)[0]",
    ),
    ("f1x2x4x2", "F.max_pool2d(x, 2, return_indices=True)[0], F.adaptive_max_pool3d(x, 1)"),
    ("f1x2x4x6", each("F.adaptive_avg_pool2d(x, @)", "1 (2,3) (3,4) (5,None)")),
    ("f1x1x4x5 | f1x1x7x3", "F.adaptive_avg_pool2d(x, 3), F.adaptive_max_pool2d(x, (2, 4))"),
    (
        "f2x5 f1x2x3x2",
        "F.adaptive_avg_pool1d(x, 2), F.adaptive_max_pool1d(x, 1), F.adaptive_avg_pool3d(y, 2)",
    ),
    ("f1x2x3x4", each("F.pad(x, (1, 2, 0, 1), '@')", "constant reflect replicate circular")),
    (
        "l2x3 b2",
        "F.pad(x, (-1, 2), value=7), F.pad(y, (1, 0)), torch.constant_pad_nd(x, (0, 0, 1, 0), 2)",
    ),
    ("f1x3x3", each("torch._C._nn.@_pad1d(x, (1, 2))", "reflection replication")),
    ("f1x3x3", each("torch._C._nn.@_pad2d(x, (1, 2, 0, 1))", "reflection replication")),
    ("f1x2x2x2", each("torch._C._nn.@_pad3d(x, (1, 0, 0, 1, 1, 1))", "reflection replication")),
    ("f1x2x4x5", "F.unfold(x, 2), F.unfold(x[0], (2, 3), (2, 1), 1, 2)"),
    ("f2x2x4x4", "F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2)"),
    ("f1x2x2x2x4", "F.max_unpool3d(*(pair := F.max_pool3d(x, 2, return_indices=True)), 2), pair"),
    (
        "f1x1x7x6",
        each("F.interpolate(x, (3, 8), mode='@', antialias=True)", "bilinear bicubic"),
        18,
    ),
    ("f1x2x3", "F.affine_grid(x, (1, 1, 2, 3), False), F.affine_grid(x, (1, 1, 2, 2), True)", 20),
    ("f1x8x6", "F.fold(x, (3, 4), 2)", 18),
    (
        "f1x1x3x4 | f1x1x5x3",
        each("F.interpolate(x, @)", "scale_factor=2 scale_factor=1.7 size=(7,2)"),
    ),
    ("f1x1x3x4", each("F.interpolate(x, @, mode='nearest-exact')", "(6,8) (5,3) scale_factor=0.8")),
    ("f1x1x3x4 | f1x1x5x3", each("F.interpolate(x, @, mode='bilinear')", "(5,1) None,2 None,1.5")),
    ("f1x1x3x4", each("F.interpolate(x, @, 'bilinear', True)", "(5,1),None None,1.5")),
    ("f1x1x4x4", each("F.interpolate(x, (5, 3), None, 'bicubic', @)", "True False")),
    ("f1x2x3", each("F.interpolate(x, 5, mode='@')", "nearest nearest-exact linear")),
    ("f1x1x2x2x2", each("F.interpolate(x, None, 2, '@')", "nearest nearest-exact trilinear")),
    (
        "f1x2x3x4 f1x2x3x2",
        each("F.grid_sample(x, y / 2.3, @)", "'bilinear','zeros',True 'nearest','border',False"),
        16,
    ),
    ("f1x2x3x4 f1x2x3x2", "F.grid_sample(x, y / 2.3, 'bicubic', 'reflection', False)", 16),
    (
        "p6x2 f6",
        "torch.ops.torchvision.nms(torch.cat([x, x + 2], 1), y + torch.arange(6) / 99, 0.3)",
    ),
    (
        "f1x2x5x5 p3x2",
        each(
            "torch.ops.torchvision.roi_align(x, F.pad(torch.cat([y, y + 3], 1), (1, 0)), "
            "0.5, 2, 3, @)",
            "2,False -1,True",
        ),
        16,
    ),
    (
        "f2x3x2 f3 p3",
        "F.batch_norm(x, y, z, y, z), F.batch_norm(x[..., 0], y, z), "
        "F.batch_norm(x, None, None, y, z, True)",
    ),
    (
        "f2x4x3 f4 p4",
        "F.instance_norm(x), F.instance_norm(x, y, z, z, y, False), F.group_norm(x, 2, y, z)",
    ),
    (
        "f2x3x4 f4 f3x4 | f1x3x4 f4 f3x4",
        "F.layer_norm(x, (4,), y, y), F.layer_norm(x, (3, 4), z), F.layer_norm(x, (4,))",
    ),
    (
        "f2x3x4 f4",
        "F.rms_norm(x, (4,), y), F.rms_norm(x, (3, 4), eps=0.1), "
        "torch._weight_norm(x, x[:, :1, :1], 0)",
    ),
    (
        "f1x2x3x4 f1x2x5x4 | f2x2x4x4 f2x2x2x4",
        each("F.scaled_dot_product_attention(x, y, y, @)", "None is_causal=True scale=0.1"),
    ),
    (
        "f1x4x3x2 f1x2x3x2 f3x3",
        each("F.scaled_dot_product_attention(x, y, y, @, enable_gqa=True)", "z z>0 (z>0).tril(-1)"),
    ),
]

OPERATORS = ELEMENTWISE + ACTIVATIONS + SHAPES + INDEXING + CREATION + REDUCTIONS + NETWORKS
