"""More expressions for record.py, as in operators.py: those that take a long formula or a loop."""

from operators import each

REDUCED = "reduction='none' reduction='mean' reduction='sum'"
# Where `y` is 0, these have an infinity, or a NaN.
INFINITE = "(x / y)"
UNDEFINED = "(x * y / y)"
GRAM = "(x.unsqueeze(-2) * x.unsqueeze(-3)).sum(-1)"

LOSSES = [
    (
        "f2x3 f2x3 | f0x3 f0x3",
        each("F.@_loss(x, y)", "mse l1 huber smooth_l1 soft_margin poisson_nll")
        + ", F.huber_loss(x, y, 'none', 2.0), F.smooth_l1_loss(x, y, reduction='sum', beta=0.5)",
    ),
    (
        "f2x3 p2x3 p3",
        "F.binary_cross_entropy((y / 2).clamp(max=1), x.sigmoid(), reduction='none'), "
        "F.binary_cross_entropy_with_logits(x * 40, y / 3, z, pos_weight=z), "
        "F.kl_div(x, y.floor(), reduction='batchmean'), F.kl_div(x, y, log_target=True), "
        "F.poisson_nll_loss(y, y * 2, False, True)",
    ),
    (
        "f4x3 f4x3 k4",
        "F.hinge_embedding_loss(x[:, 0], z * 2 - 1), "
        "F.cosine_embedding_loss(x, y, z * 2 - 1, 0.1), "
        "F.margin_ranking_loss(x[:, 0], y[:, 0], z * 2 - 1), "
        "F.triplet_margin_loss(x, y, y.roll(1), p=3, swap=True), "
        "F.multi_margin_loss(x, z, 2, 0.5, y[0]), F.multilabel_margin_loss(x, (y > 0) * 2 - 1)",
    ),
    (
        "f4x3x2 k4x2 p3 | f1x3x5 k1x5 p3",
        each("F.cross_entropy(x, y, z, ignore_index=0, label_smoothing=0.2, @)", REDUCED)
        + ", F.nll_loss(x, y), F.nll_loss(x[0, :, 0], y[0, 0], z), F.cross_entropy(x, y * 0 - 100)"
        ", F.cross_entropy(x, x.softmax(1), z, label_smoothing=0.1)",
        13,
    ),
    (
        "f6x3x4 k3x3 k3 | f2x1x4 k1x3 k1",
        each("F.ctc_loss(x.log_softmax(2), y + 1, z + x.shape[0] - 1, z * 3, @)", REDUCED)
        + ", F.ctc_loss(x[:, 0], y[0], z[0] + 1, z[0] + 2, 3, zero_infinity=True)"
        ", F.ctc_loss(x, y.flatten() + 1, z + 1, z * 0 + 3, reduction='none')",
    ),
]

RUNNING = [
    ("f2x7 | f3x0 | f1x2", "x.cumprod(1), x.cumprod(0), x.logcumsumexp(-1), x.sum().cumprod(0)"),
    ("l3x6 b6", "x.cumprod(1), y.cumprod(0), x.cummax(1), x.cummin(0), y.cummax(0)"),
    ("f12 k12", f"{UNDEFINED}.cummax(0), {INFINITE}.cummin(0), {INFINITE}.logcumsumexp(0)"),
    (
        "p3",
        "F.pad(x * 0, (0, 20), value=1e30).cumprod(0)[-1], torch.vander(x), torch.linalg.vander(x)",
    ),
    (
        "f3x5 p5",
        "torch.trapezoid(x, y), torch.trapezoid(x, dx=2, dim=0), torch.cumulative_trapezoid(x, x), "
        "torch.gradient(x), torch.gradient(x, spacing=[y.cumsum(0)], dim=1, edge_order=2)",
    ),
]

GROUPS = [
    *(
        (
            f"{kind}3x4 k5x4 {kind}5x4 | {kind}2x1 k3x1 {kind}3x1",
            each(
                f"x.scatter_reduce(0, y, z, '@', include_self={includes_self})",
                "sum prod mean amax amin",
            )
            + f", x.index_reduce(0, y[:, 0], z, 'mean', include_self={includes_self})",
            18,
        )
        for kind in "fl"
        for includes_self in (False, True)
    ),
    (
        "f4x3 k7 f7 | f4x3 k5 f5",
        each(
            "F.embedding_bag(y * 3, x, torch.tensor(range(0, 6, 5)).repeat_interleave(2), @)",
            "mode='max' mode='mean',padding_idx=-1 mode='sum',per_sample_weights=z",
        )
        + ", F.embedding_bag(y[:4].view(2, 2), x), F.embedding(y, x.clone(), max_norm=1.5)",
        18,
    ),
    (
        "l9 | l1 | l0",
        "x.unique(return_inverse=True, return_counts=True), x.abs().bincount(minlength=3), "
        "(x > 0).unique_consecutive(return_inverse=True, return_counts=True)",
        16,
    ),
    (
        "k6x5 f6x5",
        "x.unique(dim=0, return_inverse=True, return_counts=True), x.unique_consecutive(dim=1), "
        "x.unique(return_inverse=True), (y * x / x).unique(), x.mode(0), y.round().mode(1, True)",
        16,
    ),
    (
        "f12 p12 | f0 p0",
        "x.histc(4), x.histc(3, -1, 2), x.histogram(3), x.histogram(2, range=(-1, 1), weight=y)",
        16,
    ),
    (
        "f3x6 k3x6 | f2x1 k2x1",
        f"x.median(), x.median(1), {UNDEFINED}.median(0)[0], {UNDEFINED}.nanmedian(1, True)[0], "
        f"x.kthvalue(2, 0)[0], x.msort(), x.quantile(0.3), {UNDEFINED}.nanmean(1), "
        f"{UNDEFINED}.nanquantile(torch.arange(3) / 2, 1, True), "
        + each("x.quantile(0.3, 1, interpolation='@')", "lower higher nearest midpoint"),
    ),
]

ARRANGEMENTS = [
    (
        "f2x3 f3 | f1x2 f2",
        "torch.atleast_3d(x, y), torch.block_diag(x, y, x), torch.cartesian_prod(y, y), "
        "torch.combinations(y, 2, True), x.diag_embed(-1, 2, 0), y.diagflat(1), x.kron(y), "
        "x.diagonal_scatter(y[: x.shape[0]]), torch.tril_indices(3, 4, 1), x.hsplit([1])",
    ),
    (
        "f3x4 k3x4",
        "x.put(y, x, True), y.nonzero_static(size=9), x.sum_to_size(1, 4), x.renorm(2, 0, 3), "
        "F.pdist(x), x.dist(y, 3), x.addr(x[:, 0], x[0], beta=2), torch.linalg.vecdot(x, x), "
        "x.addbmm(x[None, :, :3], x[None]), torch.linalg.multi_dot([x[0], x.T, x])",
        16,
    ),
    (
        "f1x2x5x6 k1x2x5x6 | f2x2x4x7 k2x2x4x7",
        "F.adaptive_max_pool2d(x.round(), (3, 4), True), "
        "F.max_pool2d(-1 / y, 2, return_indices=True), "
        f"F.adaptive_max_pool2d({UNDEFINED}, 2, True), "
        f"F.max_pool2d({UNDEFINED}, 2, return_indices=True), "
        "F.avg_pool2d(x, 3, 2, 1, True, divisor_override=5)",
    ),
    (
        "f2x4x4x5 f2x16x2x4 f2x2x2x2 p2x8x2x4 | f1x4x6x3 f1x16x3x2 f2x2x2x2 p1x8x3x2",
        "torchvision.ops.deform_conv2d(x, y, z, z[0, 0, 0], (2, 1), (1, 0), (2, 1), u / 3), "
        "torchvision.ops.deform_conv2d(x, y, z, None, (2, 1), (1, 0), (2, 1))",
        16,
    ),
]

ALGEBRA = [
    (
        "d2x3x3 d3x2",
        each("torch.linalg.@(x)", "inv det slogdet lu lu_factor qr svdvals eigvalsh cond")
        + ", torch.linalg.solve(x, y), x.matrix_power(-3), (x / 4).matrix_exp(), x.logdet()",
    ),
    (
        "d2x5x5 d5x2 | d1x1x1 d1x2 | d0x2x2 d2x2",
        each("torch.linalg.@(x)", "inv det svdvals")
        + ", torch.linalg.solve(x, y.T[None, :], left=False), torch.linalg.solve(x, y[:, 0]), "
        f"torch.linalg.cholesky({GRAM} + torch.eye(x.shape[-1])), y.cholesky_solve(x), "
        "torch.linalg.solve_triangular(x, y, upper=True, unitriangular=True)",
    ),
    (
        "d5x2 | d3x6",
        each("torch.linalg.@(x)", "lu qr pinv matrix_rank")
        + ", "
        + each("torch.linalg.matrix_norm(x, @)", "1 -2 'nuc' -math.inf")
        + ", x.geqrf(), torch.ormqr(*x.geqrf(), x, transpose=True)",
    ),
    (
        "d4x1 d4x4",
        "torch.linalg.matrix_rank(x * x.T), torch.linalg.pinv(x * x.T), (y * 0).det(), "
        "torch.linalg.inv_ex((y * torch.arange(-1, 3)).triu())[1], "
        "torch.linalg.cholesky_ex(-y * y)[1], "
        "torch.linalg.tensorinv(y.view(4, 2, 2), 1), y.lu_solve(*torch.linalg.lu_factor(y))",
    ),
]

SPECIAL = [
    (
        "f9",
        each("torch.special.@(x * 3)", "gammaln digamma erfcx ndtr log_ndtr entr i0e i1e")
        + ", (x / 3).erfinv(), torch.special.ndtri(x / 3), (x * 9).i0(), (x + 0.3).polygamma(2), "
        "(x + 5).mvlgamma(3), torch.special.zeta(x + 3, x.roll(1)), x.frexp(), x.ldexp(x), "
        "x.float_power(2), x.logaddexp2(x.roll(1)), x.round().heaviside(x), x.isclose(x + 2e-5), "
        "torch.special.xlog1py(x.round(), x), torch.logspace(-1, 2, 4)",
    ),
    (
        "f12",
        each(
            "torch.special.@(x * 7)",
            "bessel_j0 bessel_j1 bessel_y0 bessel_y1 modified_bessel_k0 scaled_modified_bessel_k1",
        ),
    ),
    (
        "f6 l6",
        each("torch.special.@(x / 3, y)", "chebyshev_polynomial_t shifted_chebyshev_polynomial_w")
        + ", "
        + each(
            "torch.special.@(x, 3)",
            "hermite_polynomial_h laguerre_polynomial_l legendre_polynomial_p",
        ),
    ),
    ("d2x3 k2x3", f"{UNDEFINED}.log_softmax(1), (x * 1e-9).log_softmax(0)"),
]

FORMULAS = LOSSES + RUNNING + GROUPS + ARRANGEMENTS + ALGEBRA + SPECIAL
