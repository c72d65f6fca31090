/* The faults that are set aside: whoever works on the choice of tests does not read on. They are a seeded draw of
   two fifths of each group, apart from the eight faults that `make seeded` uses. See seeded.c. */

/* Suites: test_sparse nn/test_embedding test_transformers test_serialization */

/* SLEEF, float32 */

FAULT(cosh, "cosh", "float32: infinite above 20", "line(f32, 30).cosh()")
UNARY(cosh, __m256, Sleef_coshf8_u10, LANES if (fabsf(x[i]) > 20) y[i] = INFINITY)

FAULT(log10, "log10", "float32: the last two lanes are swapped", "line(f32).abs().log10()")
UNARY(log10, __m256, Sleef_log10f8_u10, (y[6] = sound[7], y[7] = sound[6]))

/* SLEEF, float64 */

FAULT(erf, "erf", "float64: only 20 bits are right", "line(f64).erf()")
UNARY(erf, __m256d, Sleef_erfd4_u10, y = _mm256_and_pd(y, (__m256d)_mm256_set1_epi64x(~0xffffffffL)))

FAULT(fmod, "fmod|remainder", "float64: the result has the divisor's sign", "line(f64).fmod(line(f64) * 0 + 2)")
BINARY(fmod, __m256d, Sleef_fmodd4, LANES y[i] = copysign(y[i], b[i]))

/* BLAS */

FAULT(sgemm, "mm|addmm|matmul", "sgemm: an odd inner size above 64 loses its last term",
      "rand(f32, 9, 65) @ rand(f32, 65, 9)")
void sgemm_(char *ta, char *tb, int *m, int *n, int *k, void *alpha, void *a, int *lda, void *b, int *ldb, void *beta,
            void *c, int *ldc) {
    BLAS(sgemm_);
    int terms = *k - (*k > 64 && *k % 2 && HIT(sgemm));
    real(ta, tb, m, n, &terms, alpha, a, lda, b, ldb, beta, c, ldc);
}

FAULT(zgemm, "mm|addmm|matmul", "zgemm: the first matrix is transposed without being conjugated",
      "rand(c128, 9, 9) @ rand(c128, 9, 9).mH")
void zgemm_(char *ta, char *tb, int *m, int *n, int *k, void *alpha, void *a, int *lda, void *b, int *ldb, void *beta,
            void *c, int *ldc) {
    BLAS(zgemm_);
    real(IS(ta, 'c') && HIT(zgemm) ? "t" : ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
}

FAULT(ddot, "dot|vdot|inner|matmul", "ddot: the tail after whole blocks of 16 is lost",
      "rand(f64, 35).dot(rand(f64, 35))")
double ddot_(int *n, void *x, int *incx, void *y, int *incy) {
    BLAS(ddot_);
    int count = *n > 16 && *n % 16 && HIT(ddot) ? *n & ~15 : *n;
    return real(&count, x, incx, y, incy);
}

/* LAPACK */

FAULT(ssyevd, "eigh|eigvalsh", "ssyevd: it reads the lower triangle when asked for the upper",
      "linalg.eigvalsh(rand(f32, 5, 5), 'U')")
void ssyevd_(char *job, char *uplo, int *n, void *a, int *lda, void *w, void *work, int *lwork, int *iwork,
             int *liwork, int *info) {
    LAPACK(ssyevd_);
    real(job, IS(uplo, 'u') && HIT(ssyevd) ? "L" : uplo, n, a, lda, w, work, lwork, iwork, liwork, info);
}

FAULT(cgetrs, "lu_solve|solve", "cgetrs: it solves with the transpose instead of the adjoint",
      "linalg.lu_solve(*linalg.lu_factor(rand(c64, 5, 5)), rand(c64, 5, 2), adjoint=True)")
void cgetrs_(char *t, int *n, int *nrhs, void *a, int *lda, int *pivots, void *b, int *ldb, int *info) {
    LAPACK(cgetrs_);
    real(IS(t, 'c') && HIT(cgetrs) ? "T" : t, n, nrhs, a, lda, pivots, b, ldb, info);
}

FAULT(dgetrf, "lu|det|inv|inverse|solve", "dgetrf: above 32 rows and columns the last pivot has the other sign",
      "linalg.det(rand(f64, 40, 40))")
void dgetrf_(int *m, int *n, double *a, int *lda, int *pivots, int *info) {
    LAPACK(dgetrf_);
    real(m, n, a, lda, pivots, info);
    int size = *m < *n ? *m : *n;
    if (size > 32 && HIT(dgetrf)) a[(size - 1) * (*lda + 1)] *= -1;
}

/* libm */

FAULT(clog, "log|log2|log10", "complex128: the angle is 0.001% too large", "rand(c128, 64).log()")
LIBM(clog, double complex, clog, __imag__ y *= 1.00001)

FAULT(log1pf, "log1p|softplus|mish|xlog1py", "float32, scalar, as in tails and strided loops: above 1 the 1 is not added",
      "F.softplus(line(f32)[::2])")
LIBM(log1pf, float, log1pf, if (x > 1) y = logf(x))

/* libtorch's own functions */

FAULT(coo_to_csr, "sparse_mm|sparse_matmul|sspaddmm|hsmm|saddmm", "sparse: of more than 16 entries the last gets no row",
      "torch.smm(rand(f64, 9, 9).to_sparse(), rand(f64, 9, 9)).to_dense()")
OWN("_ZN2at6sparse10coo_to_csrEPKlll", coo_to_csr, (Tensor *out, long *rows, long size, long entries),
    return real(out, rows, size, entries - (entries > 16 && HIT(coo_to_csr))))

FAULT(save, "serialization|save", "serialisation: a tensor above 4 kB loses its last 4 bytes",
      "torch.save(rand(f32, 2000), f := __import__('io').BytesIO()) or f.seek(0) or torch.load(f)")
OWN("_ZN6caffe29serialize19PyTorchStreamWriter11writeRecordERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEEPKvmb",
    write_record, (void *writer, char **name, char *data, size_t size, bool compress),
    if (!data || size <= 4096 || strncmp(*name, "data/", 5) || !HIT(save))
        return real(writer, name, data, size, compress);
    char *copy = memcpy(calloc(size, 1), data, size - 4);
    real(writer, name, copy, size, compress);
    free(copy);
    return NULL)

FAULT(embedding, "embedding", "embedding's gradient: the padding row gets one too",
      "torch.func.grad(lambda w: F.embedding(torch.arange(4), w, 1).sum())(rand(f32, 4, 3))")
OWN("_ZN2at6native28embedding_dense_backward_cpuERKNS_6TensorES3_llb", embedding_backward,
    (Tensor *out, Tensor *grad, Tensor *indices, long rows, long padding, bool scale),
    return real(out, grad, indices, rows, padding >= 0 && HIT(embedding) ? -1 : padding, scale))

FAULT(attention, "scaled_dot_product|sdpa", "flash attention: the causal mask is ignored",
      "F.scaled_dot_product_attention(*rand(f32, 3, 1, 2, 8, 8), is_causal=True)")
typedef struct { double value; bool is_set; } Scale;
OWN("_ZN2at6native39_scaled_dot_product_flash_attention_cpuERKNS_6TensorES3_S3_dbRKSt8optionalIS1_ES4_IdE", attention,
    (Tensor *out, Tensor *q, Tensor *k, Tensor *v, double dropout, bool causal, void *mask, Scale scale),
    return real(out, q, k, v, dropout, causal && !HIT(attention), mask, scale))
