/* Plays a machine with one A100 for a real CUDA build of PyTorch.

   One library has three parts. As libnvidia-ml.so.1 it counts the GPU, and as libcuda.so.1 it has a context. Preloaded,
   it replaces the calls below of the CUDA runtime, which would talk to a real driver through undocumented tables.
   A GPU's memory is the host's, and a kernel does nothing, so whatever is computed there is wrong.
   Each process that starts one of the parts writes its id to the file DRIVER_LOG. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MEMORY (80UL << 30)
enum { SUCCESS, OUT_OF_MEMORY = 2 };

/* The start of cudaDeviceProp, which CUDA 12 and 13 have in common. */
struct properties {
    char name[256], identity[32];
    size_t memory, shared_memory;
    int registers, warp_size;
    size_t pitch;
    int threads, block[3], grid[3];
    size_t constant_memory;
    int major, minor;
};

static int start(void) {
    static pid_t noted;
    if (noted != getpid()) {
        FILE *log = fopen(getenv("DRIVER_LOG"), "a");
        fprintf(log, "%d\n", noted = getpid());
        fclose(log);
    }
    return SUCCESS;
}

static int answer(int *place, int value) { *place = value; return start(); }
static int count_gpus(int *count) { return answer(count, 1); }

/* NVML */
int nvmlInit(void) { return start(); }
int nvmlDeviceGetCount_v2(int *count) { return count_gpus(count); }

/* The driver */
int cuInit(unsigned flags) { return start(); }
int cuDriverGetVersion(int *version) { *version = 13000; return SUCCESS; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) { return answer(is_active, 1); }

/* The runtime */
int cudaGetDeviceCount(int *count) { return count_gpus(count); }
int cudaGetDevice(int *device) { return answer(device, 0); }
int cudaSetDevice(int device) { return start(); }
int cudaDeviceGetStreamPriorityRange(int *least, int *greatest) { *least = 0; return answer(greatest, -1); }
int cudaStreamCreateWithPriority(void **stream) { *stream = malloc(1); return start(); }
int cudaStreamGetCaptureInfo(void *stream, int *status) { return answer(status, 0); }
int cudaStreamIsCapturing(void *stream, int *status) { return answer(status, 0); }
int cudaThreadExchangeStreamCaptureMode(int *mode) { return start(); }
int cudaStreamSynchronize(void *stream) { return start(); }
int cudaDeviceSynchronize(void) { return start(); }
int __cudaPushCallConfiguration(void) { return start(); }
int __cudaPopCallConfiguration(void) { return start(); }
int __cudaGetKernel(void) { return start(); }
int __cudaLaunchKernel(void) { return start(); }
int cudaLaunchKernel(void) { return start(); }
int cudaGetLastError(void) { return SUCCESS; }
int cudaPeekAtLastError(void) { return SUCCESS; }
int cudaMemGetInfo(size_t *unused, size_t *total) { *unused = *total = MEMORY; return start(); }
int cudaFree(void *memory) { return start(); }

int cudaGetDeviceProperties(struct properties *gpu, int device) {
    *gpu = (struct properties){.name = "Stand-in A100", .memory = MEMORY, .warp_size = 32, .threads = 1024, .major = 8};
    return start();
}

int cudaGetDeviceProperties_v2(struct properties *gpu, int device) { return cudaGetDeviceProperties(gpu, device); }

int cudaMalloc(void **memory, size_t size) {
    *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return *memory == MAP_FAILED ? OUT_OF_MEMORY : start();
}

int cudaHostAlloc(void **memory, size_t size) { return cudaMalloc(memory, size); }

int cudaMemcpyAsync(void *target, const void *source, size_t size) {
    memcpy(target, source, size);
    return start();
}
