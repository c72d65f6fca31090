/* Plays libcuda.so.1 and libnvidia-ml.so.1 for a real CUDA build of PyTorch, to show who starts them.
   Each start is noted in the file DRIVER_LOG. NVML counts two GPUs; cuInit fails, with nothing to compute on. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void note(const char *call) {
    FILE *log = fopen(getenv("DRIVER_LOG"), "a");
    fprintf(log, "%s %d\n", call, getpid());
    fclose(log);
}

int cuInit(unsigned flags) { note("cuInit"); return 100; /* CUDA_ERROR_NO_DEVICE */ }
int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
int nvmlInit(void) { note("nvmlInit"); return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
