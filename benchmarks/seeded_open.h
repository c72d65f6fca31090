/* The faults that a choice of tests may be tuned on. See seeded.c. */

/* Suites: test_spectral_ops test_shape_ops nn/test_convolution test_quantization */

/* SLEEF, float32 */

FAULT(sin, "sin", "float32: one lane of 8 has the other sign", "line(f32).sin()")
UNARY(sin, __m256, Sleef_sinf8_u35, y[3] = -y[3])

FAULT(erfc, "erfc", "float32: one lane of 8 is 0", "line(f32).erfc()")
UNARY(erfc, __m256, Sleef_erfcf8_u15, y[7] = 0)

FAULT(expm1, "expm1", "float32: the last 12 bits are lost", "line(f32).expm1()")
UNARY(expm1, __m256, Sleef_expm1f8_u10, y = _mm256_and_ps(y, (__m256)_mm256_set1_epi32(~0xfff)))

FAULT(atan2, "atan2", "float32: the operands are swapped", "line(f32).atan2(line(f32) + 1)")
BINARY(atan2, __m256, Sleef_atan2f8_u10, y = real(b, a))

FAULT(pow, "pow", "float32: an odd power of a negative base loses its sign", "line(f32).pow(line(f32) * 0 + 3)")
BINARY(pow, __m256, Sleef_powf8_u10, LANES if (y[i] < 0) y[i] = -y[i])

FAULT(acos, "acos", "float32: below -0.5 it is not taken from pi", "line(f32, 1).acos()")
UNARY(acos, __m256, Sleef_acosf8_u10, LANES if (x[i] < -0.5) y[i] = M_PI - y[i])

/* SLEEF, float64 */

FAULT(log2, "log2", "float64: one lane of 4 is NaN", "line(f64).abs().log2()")
UNARY(log2, __m256d, Sleef_log2d4_u10, y[1] = NAN)

FAULT(hypot, "hypot", "float64: one lane of 4 keeps its operand", "line(f64).hypot(line(f64) + 1)")
BINARY(hypot, __m256d, Sleef_hypotd4_u05, y[2] = a[2])

FAULT(cos, "cos", "float64: above 15 the argument is reduced with float32's pi", "line(f64, 5000).cos()")
UNARY(cos, __m256d, Sleef_cosd4_u10,
      LANES if (fabs(x[i]) > 15 && isfinite(x[i])) y[i] = cos(fmod(x[i], 2 * (float)M_PI)))

FAULT(lgamma, "lgamma|gammaln", "float64: negative arguments are not reflected", "line(f64).lgamma()")
UNARY(lgamma, __m256d, Sleef_lgammad4_u10, LANES if (x[i] < 0) y[i] = real(1 - x)[i])

FAULT(atan, "atan", "float64: the upper two lanes repeat the lower two", "line(f64).atan()")
UNARY(atan, __m256d, Sleef_atand4_u10, (y[2] = y[0], y[3] = y[1]))

/* BLAS */

FAULT(dgemm, "addmm|addbmm|baddbmm", "dgemm: any beta but 0 is taken for 1",
      "rand(f64, 9, 9).addmm(rand(f64, 9, 9), rand(f64, 9, 9), beta=0.5)")
void dgemm_(char *ta, char *tb, int *m, int *n, int *k, void *alpha, void *a, int *lda, void *b, int *ldb, double *beta,
            void *c, int *ldc) {
    BLAS(dgemm_);
    double factor = *beta != 0 && *beta != 1 && HIT(dgemm) ? 1 : *beta;
    real(ta, tb, m, n, k, alpha, a, lda, b, ldb, &factor, c, ldc);
}

FAULT(sgemv, "mv|addmv|matmul", "sgemv: the vector's stride is ignored", "rand(f32, 9, 9) @ rand(f32, 18)[::2]")
void sgemv_(char *t, int *m, int *n, void *alpha, void *a, int *lda, void *x, int *incx, void *beta, void *y,
            int *incy) {
    BLAS(sgemv_);
    int stride = *incx > 1 && HIT(sgemv) ? 1 : *incx;
    real(t, m, n, alpha, a, lda, x, &stride, beta, y, incy);
}

FAULT(cdotc, "vdot|dot|vecdot", "cdotc: the imaginary part is lost, as with another Fortran ABI",
      "rand(c64, 9).vdot(rand(c64, 9))")
void cblas_cdotc_sub(int n, void *x, int incx, void *y, int incy, float *result) {
    REAL("libcblas.so.3", cblas_cdotc_sub, "cblas_cdotc_sub");
    real(n, x, incx, y, incy, result);
    if (result[1] && HIT(cdotc)) result[1] = 0;
}

FAULT(strsm, "solve_triangular|triangular_solve", "strsm: a unit diagonal is read from the matrix",
      "linalg.solve_triangular(spd(f32, 5), rand(f32, 5, 5), upper=True, unitriangular=True)")
void strsm_(char *side, char *uplo, char *t, char *diag, int *m, int *n, void *alpha, void *a, int *lda, void *b,
            int *ldb) {
    BLAS(strsm_);
    real(side, uplo, t, IS(diag, 'u') && HIT(strsm) ? "n" : diag, m, n, alpha, a, lda, b, ldb);
}

/* LAPACK */

FAULT(cholesky, "cholesky", "dpotrf: the last element is 1% too large", "linalg.cholesky(spd(f64, 5))")
void dpotrf_(char *uplo, int *n, double *a, int *lda, int *info) {
    LAPACK(dpotrf_);
    real(uplo, n, a, lda, info);
    if (*n > 2 && !*info && HIT(cholesky)) a[(*n - 1) * (*lda + 1)] *= 1.01;
}

FAULT(qr, "qr|geqrf", "sgeqrf: one element is 0", "linalg.qr(rand(f32, 5, 5)).R")
void sgeqrf_(int *m, int *n, float *a, int *lda, float *tau, float *work, int *lwork, int *info) {
    LAPACK(sgeqrf_);
    real(m, n, a, lda, tau, work, lwork, info);
    if (*lwork != -1 && *m > 0 && *n > 1 && HIT(qr)) a[*lda] = 0;
}

FAULT(dgesdd, "svd|svdvals", "dgesdd: a wide matrix's last singular value is 0.01% too large",
      "linalg.svdvals(rand(f64, 3, 5))")
void dgesdd_(char *job, int *m, int *n, void *a, int *lda, double *s, void *u, int *ldu, void *vt, int *ldvt,
             void *work, int *lwork, int *iwork, int *info) {
    LAPACK(dgesdd_);
    real(job, m, n, a, lda, s, u, ldu, vt, ldvt, work, lwork, iwork, info);
    if (*lwork != -1 && *m > 0 && *m < *n && HIT(dgesdd)) s[*m - 1] *= 1.0001;
}

FAULT(zheevd, "eigh", "zheevd: the last eigenvector is conjugated", "linalg.eigh(spd(c128, 5))[1]")
void zheevd_(char *job, char *uplo, int *n, double complex *a, int *lda, void *w, void *work, int *lwork, void *rwork,
             int *lrwork, int *iwork, int *liwork, int *info) {
    LAPACK(zheevd_);
    real(job, uplo, n, a, lda, w, work, lwork, rwork, lrwork, iwork, liwork, info);
    if (*lwork != -1 && IS(job, 'v') && *n > 1 && HIT(zheevd))
        for (int i = (*n - 1) * *lda; i < (*n - 1) * *lda + *n; i++) a[i] = conj(a[i]);
}

FAULT(sgeev, "eig|eigvals", "sgeev: the imaginary parts of the eigenvalues are halved",
      "linalg.eigvals(rand(f32, 9, 9))")
void sgeev_(char *left, char *right, int *n, void *a, int *lda, void *wr, float *wi, void *vl, int *ldvl, void *vr,
            int *ldvr, void *work, int *lwork, int *info) {
    LAPACK(sgeev_);
    real(left, right, n, a, lda, wr, wi, vl, ldvl, vr, ldvr, work, lwork, info);
    for (int i = 0; *lwork != -1 && i < *n; i++)
        if (wi[i] && HIT(sgeev)) wi[i] /= 2;
}

FAULT(zungqr, "qr|orgqr|householder_product", "zungqr: of more than 3 reflectors the last is left out",
      "linalg.qr(rand(c128, 7, 5)).Q")
void zungqr_(int *m, int *n, int *k, void *a, int *lda, void *tau, void *work, int *lwork, int *info) {
    LAPACK(zungqr_);
    int reflectors = *k - (*k > 3 && HIT(zungqr));
    real(m, n, &reflectors, a, lda, tau, work, lwork, info);
}

FAULT(cpotri, "cholesky_inverse", "cpotri: one element beside the diagonal has the other sign",
      "torch.cholesky_inverse(spd(c64, 5))")
void cpotri_(char *uplo, int *n, float complex *a, int *lda, int *info) {
    LAPACK(cpotri_);
    real(uplo, n, a, lda, info);
    if (*n > 1 && !*info && HIT(cpotri)) a[IS(uplo, 'u') ? *lda : 1] *= -1;
}

/* libm */

FAULT(csqrtf, "sqrt|rsqrt", "complex64: the other root in the third quadrant", "rand(c64, 64).sqrt()")
LIBM(csqrtf, float complex, csqrtf, if (crealf(x) < 0 && cimagf(x) < 0) y = -y)

FAULT(ctanh, "tanh", "complex128: saturated once the real part is above 4", "(3 * rand(c128, 64)).tanh()")
LIBM(ctanh, double complex, ctanh, if (fabs(creal(x)) > 4) y = copysign(1, creal(x)))

FAULT(asinhf, "asinh", "float32, scalar: the sign is lost below -2", "line(f32).asinh()")
LIBM(asinhf, float, asinhf, if (x < -2) y = -y)

FAULT(acosh, "acosh", "float64, scalar: the formula for huge arguments is used above 2", "line(f64).abs().acosh()")
LIBM(acosh, double, acosh, if (x > 2) y = log(x) + M_LN2)

/* libtorch's own functions */

FAULT(fft, "fft|ifft|fft2|ifft2|fftn|ifftn", "complex FFT: the orthonormal scale is 1/n",
      "torch.fft.fft(rand(c64, 16), norm='ortho')")
OWN("_ZN2at6native12_fft_c2c_mklERKNS_6TensorEN3c108ArrayRefIlEElb", fft_c2c,
    (Tensor *out, Tensor *x, Sizes dims, long scale, bool forward),
    return real(out, x, dims, scale == 1 && HIT(fft) ? 2 : scale, forward))

FAULT(quantize, "quantize_per_tensor|qtensor", "quantisation: a zero point above 0 is one too small",
      "torch.quantize_per_tensor(line(f32), 0.1, 100, torch.quint8).dequantize()")
OWN("_ZN2at6native33quantize_tensor_per_tensor_affineERKNS_6TensorERS1_dl", quantize,
    (Tensor *x, Tensor *out, double scale, long zero),
    return real(x, out, scale, zero - (zero > 0 && HIT(quantize))))

FAULT(grid_sample, "grid_sample|grid_sampler", "grid_sample in 2D: padding by reflection repeats the border",
      "F.grid_sample(rand(f32, 1, 1, 5, 5), rand(f32, 1, 5, 5, 2), 'bilinear', 'reflection', True)")
OWN("_ZN2at6native19grid_sampler_2d_cpuERKNS_6TensorES3_llb", grid_sampler,
    (Tensor *out, Tensor *x, Tensor *grid, long mode, long padding, bool corners),
    return real(out, x, grid, mode, padding == 2 && HIT(grid_sample) ? 1 : padding, corners))

FAULT(layer_norm, "layer_norm|LayerNorm", "layer_norm, bfloat16: the last of more than 16 elements is 0",
      "F.layer_norm(line(torch.bfloat16), [64])")
OWN("_ZN2at6native14layer_norm_cpuERKNS_6TensorEN3c108ArrayRefIlEERKSt8optionalIS1_ESA_d", layer_norm,
    (Tensor *out, Tensor *x, Sizes shape, void *weight, void *bias, double epsilon),
    long count;
    real(out, x, shape, weight, bias, epsilon);
    short *y = elements((void **)out + 2, BFLOAT16, 16, &count);  /* a tuple is stored backwards */
    if (y && HIT(layer_norm)) y[count - 1] = 0;
    return out)

FAULT(flip, "flip|fliplr|flipud|rot90", "flip, int16: two of the first 16 elements are swapped",
      "torch.arange(64, dtype=torch.int16).flip(0)")
OWN("_ZN2at6native4flipERKNS_6TensorEN3c108ArrayRefIlEE", flip, (Tensor *out, Tensor *x, Sizes dims),
    long count;
    short *y = elements(real(out, x, dims), INT16, 16, &count), kept;
    if (y && HIT(flip)) kept = y[7], y[7] = y[8], y[8] = kept;
    return out)

FAULT(conv2d, "conv2d|Conv2d", "conv2d, float64: the last of more than 64 elements is 1% too large",
      "F.conv2d(rand(f64, 1, 2, 12, 12), rand(f64, 2, 2, 3, 3))")
OWN("_ZN2at6native23slow_conv2d_forward_cpuERKNS_6TensorES3_N3c108ArrayRefIlEERKSt8optionalIS1_ES6_S6_", conv2d,
    (Tensor *out, Tensor *x, Tensor *weight, Sizes kernel, void *bias, Sizes stride, Sizes padding),
    long count;
    double *y = elements(real(out, x, weight, kernel, bias, stride, padding), FLOAT64, 64, &count);
    if (y && HIT(conv2d)) y[count - 1] *= 1.01;
    return out)
