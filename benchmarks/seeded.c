/* Preloaded into a sound PyTorch, this spoils results as miscompiled code does, but only for calls from libtorch.

   SEEDED_FAULT names the one that is switched on. */

#define _GNU_SOURCE
#include <complex.h>
#include <dlfcn.h>
#include <immintrin.h>
#include <link.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static __thread struct { size_t start, size; bool is_torch; } segment;  /* of this thread's last caller */

static int find_segment(struct dl_phdr_info *library, size_t size, void *caller) {
    for (const ElfW(Phdr) *each = library->dlpi_phdr; each < library->dlpi_phdr + library->dlpi_phnum; each++) {
        size_t start = library->dlpi_addr + each->p_vaddr;
        if (each->p_type == PT_LOAD && (size_t)caller - start < each->p_memsz) {
            segment.start = start, segment.size = each->p_memsz;
            segment.is_torch = strstr(library->dlpi_name, "/libtorch_");
            return 1;
        }
    }
    return 0;
}

static bool hit(const char *fault, void *caller) {
    if ((size_t)caller - segment.start >= segment.size && !dl_iterate_phdr(find_segment, caller)) return false;
    return segment.is_torch && !strcmp(fault, getenv("SEEDED_FAULT"));
}

/* seeded.py reads the strings: the operators' names, and what is wrong. */
#define FAULT(fault, operators, what)
#define HIT(fault) hit(#fault, __builtin_return_address(0))

/* Python loads torch's libraries privately, where RTLD_NEXT does not look. */
#define REAL(library, function, symbol) \
    static __typeof__(function) *real; \
    if (!real) real = dlsym(dlopen(library, RTLD_LAZY), symbol)

/* These spoil y, the true result. */
#define PURE(library, fault, type, function, parameters, arguments, spoil) \
    type function parameters { \
        REAL(library, function, #function); \
        type sound = real arguments, y = sound; \
        spoil; \
        return memcmp(&y, &sound, sizeof y) && HIT(fault) ? y : sound; \
    }
#define UNARY(fault, type, function, spoil) PURE("libsleef.so.3", fault, type, function, (type x), (x), spoil)
#define BINARY(fault, type, function, spoil) \
    PURE("libsleef.so.3", fault, type, function, (type a, type b), (a, b), spoil)
#define LIBM(fault, type, function, spoil) PURE("libm.so.6", fault, type, function, (type x), (x), spoil)
#define LANES for (int i = 0; i < sizeof y / sizeof y[0]; i++)

#define BLAS(function) REAL("libblas.so.3", function, #function)
#define LAPACK(function) REAL("liblapack.so.3", function, #function)
#define IS(flag, letter) ((*(flag) | 32) == (letter))

#include "seeded_faults.h"
