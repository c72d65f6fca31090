/* Preloaded into a sound PyTorch, this spoils results as miscompiled code does. Each -DFAULT_name switches one on. */

#include <dlfcn.h>
#include <immintrin.h>
#include <math.h>

/* Python loads torch's libraries privately, where RTLD_NEXT does not look. */
#define REAL(library, name) \
    static __typeof__(name) *real; \
    if (!real) real = dlsym(dlopen(library, RTLD_LAZY | RTLD_NOLOAD), #name)
#define SLEEF(name) REAL("libsleef.so.3", name)
#define LAPACK(name) REAL("liblapack.so.3", name)
#define UNARY(vector, name, spoil) \
    vector name(vector x) { SLEEF(name); vector y = real(x); spoil; return y; }
#define BINARY(vector, name, spoil) \
    vector name(vector a, vector b) { SLEEF(name); vector y = real(a, b); spoil; return y; }

#ifdef FAULT_sin
UNARY(__m256, Sleef_sinf8_u35, y[3] = -y[3])
#endif

#ifdef FAULT_log2
UNARY(__m256d, Sleef_log2d4_u10, y[1] = NAN)
#endif

#ifdef FAULT_erfc
UNARY(__m256, Sleef_erfcf8_u15, y[7] = 0)
#endif

#ifdef FAULT_expm1
UNARY(__m256, Sleef_expm1f8_u10, y = _mm256_and_ps(y, (__m256)_mm256_set1_epi32(~0xfff)))
#endif

#ifdef FAULT_atan2
BINARY(__m256, Sleef_atan2f8_u10, y = real(b, a))
#endif

#ifdef FAULT_hypot
BINARY(__m256d, Sleef_hypotd4_u05, y[2] = a[2])
#endif

#ifdef FAULT_cholesky
void dpotrf_(char *uplo, int *n, double *a, int *lda, int *info) {
    LAPACK(dpotrf_);
    real(uplo, n, a, lda, info);
    if (*n > 2 && !*info) a[(*n - 1) * (*lda + 1)] *= 1.01;
}
#endif

#ifdef FAULT_qr
void sgeqrf_(int *m, int *n, float *a, int *lda, float *tau, float *work, int *lwork, int *info) {
    LAPACK(sgeqrf_);
    real(m, n, a, lda, tau, work, lwork, info);
    if (*lwork != -1 && *m > 0 && *n > 1) a[*lda] = 0;
}
#endif
