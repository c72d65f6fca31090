/* The faults of seeded.c. */

/* SLEEF, float32 */

FAULT(sin, "sin", "float32: one lane of 8 has the other sign")
UNARY(sin, __m256, Sleef_sinf8_u35, y[3] = -y[3])

FAULT(erfc, "erfc", "float32: one lane of 8 is 0")
UNARY(erfc, __m256, Sleef_erfcf8_u15, y[7] = 0)

FAULT(expm1, "expm1", "float32: the last 12 bits are lost")
UNARY(expm1, __m256, Sleef_expm1f8_u10, y = _mm256_and_ps(y, (__m256)_mm256_set1_epi32(~0xfff)))

FAULT(atan2, "atan2", "float32: the operands are swapped")
BINARY(atan2, __m256, Sleef_atan2f8_u10, y = real(b, a))

FAULT(pow, "pow", "float32: an odd power of a negative base loses its sign")
BINARY(pow, __m256, Sleef_powf8_u10, LANES if (y[i] < 0) y[i] = -y[i])

FAULT(acos, "acos", "float32: below -0.5 it is not taken from pi")
UNARY(acos, __m256, Sleef_acosf8_u10, LANES if (x[i] < -0.5) y[i] = M_PI - y[i])

FAULT(cosh, "cosh", "float32: infinite above 20")
UNARY(cosh, __m256, Sleef_coshf8_u10, LANES if (fabsf(x[i]) > 20) y[i] = INFINITY)

FAULT(log10, "log10", "float32: the last two lanes are swapped")
UNARY(log10, __m256, Sleef_log10f8_u10, (y[6] = sound[7], y[7] = sound[6]))

/* SLEEF, float64 */

FAULT(log2, "log2", "float64: one lane of 4 is NaN")
UNARY(log2, __m256d, Sleef_log2d4_u10, y[1] = NAN)

FAULT(hypot, "hypot", "float64: one lane of 4 keeps its operand")
BINARY(hypot, __m256d, Sleef_hypotd4_u05, y[2] = a[2])

FAULT(cos, "cos", "float64: above 15 the argument is reduced with float32's pi")
UNARY(cos, __m256d, Sleef_cosd4_u10,
      LANES if (fabs(x[i]) > 15 && isfinite(x[i])) y[i] = cos(fmod(x[i], 2 * (float)M_PI)))

FAULT(lgamma, "lgamma|gammaln", "float64: negative arguments are not reflected")
UNARY(lgamma, __m256d, Sleef_lgammad4_u10, LANES if (x[i] < 0) y[i] = real(1 - x)[i])

FAULT(atan, "atan", "float64: the upper two lanes repeat the lower two")
UNARY(atan, __m256d, Sleef_atand4_u10, (y[2] = y[0], y[3] = y[1]))

FAULT(erf, "erf", "float64: only 20 bits are right")
UNARY(erf, __m256d, Sleef_erfd4_u10, y = _mm256_and_pd(y, (__m256d)_mm256_set1_epi64x(~0xffffffffL)))

FAULT(fmod, "fmod|remainder", "float64: the result has the divisor's sign")
BINARY(fmod, __m256d, Sleef_fmodd4, LANES y[i] = copysign(y[i], b[i]))

/* BLAS */

FAULT(dgemm, "addmm|addbmm|baddbmm", "dgemm: any beta but 0 is taken for 1")
void dgemm_(char *ta, char *tb, int *m, int *n, int *k, void *alpha, void *a, int *lda, void *b, int *ldb, double *beta,
            void *c, int *ldc) {
    BLAS(dgemm_);
    double factor = *beta != 0 && *beta != 1 && HIT(dgemm) ? 1 : *beta;
    real(ta, tb, m, n, k, alpha, a, lda, b, ldb, &factor, c, ldc);
}

FAULT(sgemv, "mv|addmv|matmul", "sgemv: the vector's stride is ignored")
void sgemv_(char *t, int *m, int *n, void *alpha, void *a, int *lda, void *x, int *incx, void *beta, void *y,
            int *incy) {
    BLAS(sgemv_);
    int stride = *incx > 1 && HIT(sgemv) ? 1 : *incx;
    real(t, m, n, alpha, a, lda, x, &stride, beta, y, incy);
}

FAULT(cdotc, "vdot|dot|vecdot", "cdotc: the imaginary part is lost, as with another Fortran ABI")
void cblas_cdotc_sub(int n, void *x, int incx, void *y, int incy, float *result) {
    REAL("libcblas.so.3", cblas_cdotc_sub, "cblas_cdotc_sub");
    real(n, x, incx, y, incy, result);
    if (result[1] && HIT(cdotc)) result[1] = 0;
}

FAULT(strsm, "solve_triangular|triangular_solve", "strsm: a unit diagonal is read from the matrix")
void strsm_(char *side, char *uplo, char *t, char *diag, int *m, int *n, void *alpha, void *a, int *lda, void *b,
            int *ldb) {
    BLAS(strsm_);
    real(side, uplo, t, IS(diag, 'u') && HIT(strsm) ? "n" : diag, m, n, alpha, a, lda, b, ldb);
}

FAULT(sgemm, "mm|addmm|matmul", "sgemm: an odd inner size above 64 loses its last term")
void sgemm_(char *ta, char *tb, int *m, int *n, int *k, void *alpha, void *a, int *lda, void *b, int *ldb, void *beta,
            void *c, int *ldc) {
    BLAS(sgemm_);
    int terms = *k - (*k > 64 && *k % 2 && HIT(sgemm));
    real(ta, tb, m, n, &terms, alpha, a, lda, b, ldb, beta, c, ldc);
}

FAULT(zgemm, "mm|addmm|matmul", "zgemm: the first matrix is transposed without being conjugated")
void zgemm_(char *ta, char *tb, int *m, int *n, int *k, void *alpha, void *a, int *lda, void *b, int *ldb, void *beta,
            void *c, int *ldc) {
    BLAS(zgemm_);
    real(IS(ta, 'c') && HIT(zgemm) ? "t" : ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
}

FAULT(ddot, "dot|vdot|inner|matmul", "ddot: the tail after whole blocks of 16 is lost")
double ddot_(int *n, void *x, int *incx, void *y, int *incy) {
    BLAS(ddot_);
    int count = *n > 16 && *n % 16 && HIT(ddot) ? *n & ~15 : *n;
    return real(&count, x, incx, y, incy);
}

/* LAPACK */

FAULT(cholesky, "cholesky", "dpotrf: the last element is 1% too large")
void dpotrf_(char *uplo, int *n, double *a, int *lda, int *info) {
    LAPACK(dpotrf_);
    real(uplo, n, a, lda, info);
    if (*n > 2 && !*info && HIT(cholesky)) a[(*n - 1) * (*lda + 1)] *= 1.01;
}

FAULT(qr, "qr|geqrf", "sgeqrf: one element is 0")
void sgeqrf_(int *m, int *n, float *a, int *lda, float *tau, float *work, int *lwork, int *info) {
    LAPACK(sgeqrf_);
    real(m, n, a, lda, tau, work, lwork, info);
    if (*lwork != -1 && *m > 0 && *n > 1 && HIT(qr)) a[*lda] = 0;
}

FAULT(dgesdd, "svd|svdvals", "dgesdd: a wide matrix's last singular value is 0.01% too large")
void dgesdd_(char *job, int *m, int *n, void *a, int *lda, double *s, void *u, int *ldu, void *vt, int *ldvt,
             void *work, int *lwork, int *iwork, int *info) {
    LAPACK(dgesdd_);
    real(job, m, n, a, lda, s, u, ldu, vt, ldvt, work, lwork, iwork, info);
    if (*lwork != -1 && *m > 0 && *m < *n && HIT(dgesdd)) s[*m - 1] *= 1.0001;
}

FAULT(zheevd, "eigh", "zheevd: the last eigenvector is conjugated")
void zheevd_(char *job, char *uplo, int *n, double complex *a, int *lda, void *w, void *work, int *lwork, void *rwork,
             int *lrwork, int *iwork, int *liwork, int *info) {
    LAPACK(zheevd_);
    real(job, uplo, n, a, lda, w, work, lwork, rwork, lrwork, iwork, liwork, info);
    if (*lwork != -1 && IS(job, 'v') && *n > 1 && HIT(zheevd))
        for (int i = (*n - 1) * *lda; i < (*n - 1) * *lda + *n; i++) a[i] = conj(a[i]);
}

FAULT(sgeev, "eig|eigvals", "sgeev: the imaginary parts of the eigenvalues are halved")
void sgeev_(char *left, char *right, int *n, void *a, int *lda, void *wr, float *wi, void *vl, int *ldvl, void *vr,
            int *ldvr, void *work, int *lwork, int *info) {
    LAPACK(sgeev_);
    real(left, right, n, a, lda, wr, wi, vl, ldvl, vr, ldvr, work, lwork, info);
    for (int i = 0; *lwork != -1 && i < *n; i++)
        if (wi[i] && HIT(sgeev)) wi[i] /= 2;
}

FAULT(zungqr, "qr|orgqr|householder_product", "zungqr: of more than 3 reflectors the last is left out")
void zungqr_(int *m, int *n, int *k, void *a, int *lda, void *tau, void *work, int *lwork, int *info) {
    LAPACK(zungqr_);
    int reflectors = *k - (*k > 3 && HIT(zungqr));
    real(m, n, &reflectors, a, lda, tau, work, lwork, info);
}

FAULT(cpotri, "cholesky_inverse", "cpotri: one element beside the diagonal has the other sign")
void cpotri_(char *uplo, int *n, float complex *a, int *lda, int *info) {
    LAPACK(cpotri_);
    real(uplo, n, a, lda, info);
    if (*n > 1 && !*info && HIT(cpotri)) a[IS(uplo, 'u') ? *lda : 1] *= -1;
}

FAULT(ssyevd, "eigh|eigvalsh", "ssyevd: it reads the lower triangle when asked for the upper")
void ssyevd_(char *job, char *uplo, int *n, void *a, int *lda, void *w, void *work, int *lwork, int *iwork,
             int *liwork, int *info) {
    LAPACK(ssyevd_);
    real(job, IS(uplo, 'u') && HIT(ssyevd) ? "L" : uplo, n, a, lda, w, work, lwork, iwork, liwork, info);
}

FAULT(cgetrs, "lu_solve|solve", "cgetrs: it solves with the transpose instead of the adjoint")
void cgetrs_(char *t, int *n, int *nrhs, void *a, int *lda, int *pivots, void *b, int *ldb, int *info) {
    LAPACK(cgetrs_);
    real(IS(t, 'c') && HIT(cgetrs) ? "T" : t, n, nrhs, a, lda, pivots, b, ldb, info);
}

FAULT(dgetrf, "lu|det|inv|inverse|solve", "dgetrf: above 32 rows and columns the last pivot has the other sign")
void dgetrf_(int *m, int *n, double *a, int *lda, int *pivots, int *info) {
    LAPACK(dgetrf_);
    real(m, n, a, lda, pivots, info);
    int size = *m < *n ? *m : *n;
    if (size > 32 && HIT(dgetrf)) a[(size - 1) * (*lda + 1)] *= -1;
}

/* libm */

FAULT(csqrtf, "sqrt|rsqrt", "complex64: the other root in the third quadrant")
LIBM(csqrtf, float complex, csqrtf, if (crealf(x) < 0 && cimagf(x) < 0) y = -y)

FAULT(ctanh, "tanh", "complex128: saturated once the real part is above 4")
LIBM(ctanh, double complex, ctanh, if (fabs(creal(x)) > 4) y = copysign(1, creal(x)))

FAULT(asinhf, "asinh", "float32, scalar: the sign is lost below -2")
LIBM(asinhf, float, asinhf, if (x < -2) y = -y)

FAULT(acosh, "acosh", "float64, scalar: the formula for huge arguments is used above 2")
LIBM(acosh, double, acosh, if (x > 2) y = log(x) + M_LN2)

FAULT(clog, "log|log2|log10", "complex128: the angle is 0.001% too large")
LIBM(clog, double complex, clog, __imag__ y *= 1.00001)

FAULT(log1pf, "log1p|softplus|mish|xlog1py", "float32, scalar, as in tails and strided loops: above 1 the 1 is not added")
LIBM(log1pf, float, log1pf, if (x > 1) y = logf(x))
