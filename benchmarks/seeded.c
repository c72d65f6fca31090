/* Preloaded into a sound PyTorch, this spoils results as miscompiled code does, but only for calls from libtorch.

   Bit N of SEEDED_ON, or later of seeded_on, switches the Nth fault on. Whether on or off, a fault that could spoil a
   call sets byte N of the file SEEDED_REACHED. */

#define _GNU_SOURCE
#include <complex.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <immintrin.h>
#include <link.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

unsigned long seeded_on;
static char unshared[64], *reached = unshared;

/* Also called after a fork, with a changed environment. */
__attribute__((constructor)) void seeded_start(void) {
    char *on = getenv("SEEDED_ON"), *path = getenv("SEEDED_REACHED");
    int file = path ? open(path, O_RDWR) : -1;
    seeded_on = on ? strtoul(on, NULL, 10) : 0;
    if (file < 0) return;
    reached = mmap(NULL, sizeof unshared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
}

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

static bool hit(int fault, void *caller) {
    if ((size_t)caller - segment.start >= segment.size && !dl_iterate_phdr(find_segment, caller)) return false;
    if (!segment.is_torch) return false;
    if (!reached[fault]) reached[fault] = 1;
    return seeded_on >> fault & 1;
}

/* seeded.py reads the strings: a pattern for the operators' names, what is wrong, and a call that shows it. */
#define FAULT(fault, operators, what, proof) enum { fault##_number = __COUNTER__ };
#define HIT(fault) hit(fault##_number, __builtin_return_address(0))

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

/* A C++ function of libtorch's own. One that returns tensors takes a place for them first, and returns that. */
#define OWN(symbol, function, parameters, ...) \
    void *function parameters __asm__(symbol); \
    void *function parameters { REAL("libtorch_cpu.so", function, symbol); __VA_ARGS__; }
typedef void Tensor;
typedef struct { long *at; size_t count; } Sizes;
enum { INT16 = 2, FLOAT64 = 7, BFLOAT16 = 15 };

/* The elements of a new tensor, if it has this type and more than so many. */
static void *elements(Tensor *tensor, int type, long more_than, long *count) {
    static int (*get_type)(Tensor *, int *), (*get_count)(Tensor *, long *), (*get_data)(Tensor *, void **);
    if (!get_data) {
        void *torch = dlopen("libtorch_cpu.so", RTLD_LAZY);
        get_type = dlsym(torch, "aoti_torch_get_dtype"), get_count = dlsym(torch, "aoti_torch_get_numel");
        get_data = dlsym(torch, "aoti_torch_get_data_ptr");
    }
    int actual;
    void *data;
    if (get_type(tensor, &actual) || actual != type || get_count(tensor, count) || *count <= more_than) return NULL;
    return get_data(tensor, &data) ? NULL : data;
}

#include "seeded_open.h"

#include "seeded_aside.h"
