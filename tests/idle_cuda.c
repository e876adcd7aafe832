/* A CUDA driver and runtime that show two sm_90 GPUs, which log their work and run nothing.
 * TVM's own CUDA runtime loads against it, so our host code can be tested with no GPU. */

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A device address has this bit set, so that host code which reads one crashes, as it would. */
#define DEVICE ((uintptr_t)1 << 60)
enum { INVALID_VALUE = 1, HOST_TO_DEVICE = 1, DEVICE_TO_HOST = 2 };

static int on_device(const void *address) { return ((uintptr_t)address & DEVICE) != 0; }
static void *backing(const void *address) { return (void *)((uintptr_t)address & ~DEVICE); }

/* A thread's context is 1 more than its device, or 0. Both libraries use the runtime's. */
uintptr_t *cudaIdleContext(void) {
    static __thread uintptr_t context;
    return &context;
}
#define CONTEXT \
    (*((uintptr_t * (*)(void)) dlsym(dlopen("libcudart.so.13", RTLD_NOW), "cudaIdleContext"))())
#define current (CONTEXT ? (int)CONTEXT - 1 : 0)

int cudaMalloc(void **made, size_t size) {
    fprintf(stderr, "allocate %zu on %d\n", size, current);
    if (posix_memalign(made, 256, size + 1)) return INVALID_VALUE;
    *made = (void *)((uintptr_t)memset(*made, 0, size) | DEVICE);
    return 0;
}

int cudaFree(void *address) {
    free(backing(address));
    return 0;
}

int cudaMemcpyAsync(void *to, const void *from, size_t size, int kind) {
    if (!size) return 0;
    if (on_device(to) == (kind == DEVICE_TO_HOST) || on_device(from) == (kind == HOST_TO_DEVICE))
        return INVALID_VALUE;
    memmove(backing(to), backing(from), size);
    if (kind == DEVICE_TO_HOST && getenv("IDLE_CUDA_READS_ONES")) memset(to, 1, size);
    return 0;
}

int cudaDeviceGetAttribute(int *value, int attribute) {
    switch (attribute) {
    case 8: *value = 49152; break; /* shared memory */
    case 10: *value = 32; break;   /* warp size */
    case 75: *value = 9; break;    /* compute capability */
    case 76: *value = 0; break;
    default: *value = 1024;
    }
    return 0;
}

int cuModuleLoadData(void **module, const uint32_t *image) {
    *module = (void *)image;
    return image[0] == 0xBA55ED50 ? 0 : INVALID_VALUE; /* how a fatbin starts */
}

int cuModuleGetFunction(const char **function, void *module, const char *name) {
    *function = strdup(name);
    return 0;
}

int cuLaunchKernelEx(const unsigned *extents, const char *name, uintptr_t **arguments) {
    fprintf(stderr, "launch %s of %u x %u, first argument %zu\n", name, extents[0], extents[3],
            *arguments[0]);
    return extents[0] && on_device((void *)*arguments[0]) ? 0 : INVALID_VALUE;
}

int cudaMemGetInfo(size_t *unused, size_t *total) { return *unused = *total = 1ul << 34, 0; }
int cudaGetDeviceCount(int *count) { return *count = 2, 0; }
int cudaGetDevice(int *device) { return *device = current, 0; }
int cudaSetDevice(int device) {
    static int used[2];
    if (!used[device]++) fprintf(stderr, "context for %d\n", device);
    return CONTEXT = device + 1, 0;
}
int cuCtxGetCurrent(uintptr_t *context) { return *context = CONTEXT, 0; }
int cuCtxSetCurrent(uintptr_t context) { return CONTEXT = context, 0; }
int cudaEventQuery(void) { return getenv("IDLE_CUDA_IS_BUSY") ? 600 : 0; }
int cudaEventSynchronize(void) { return fputs("wait for an event\n", stderr), 0; }
int cudaStreamSynchronize(void) { return fputs("wait\n", stderr), 0; }
int cudaStreamWaitEvent(size_t stream) { return fprintf(stderr, "order stream %zu\n", stream), 0; }
int cuGetErrorName(int error, const char **name) { return *name = "INVALID_VALUE", 0; }
const char *cudaGetErrorName(int error) { return "invalid value"; }
const char *cudaGetErrorString(int error) { return "invalid value"; }

#define SUCCEEDS(name) int name(void) { return 0; }
SUCCEEDS(cuFuncSetAttribute) SUCCEEDS(cuModuleUnload) SUCCEEDS(cudaGetLastError)
SUCCEEDS(cudaPeekAtLastError) SUCCEEDS(cudaEventCreateWithFlags) SUCCEEDS(cudaEventDestroy)
SUCCEEDS(cudaEventRecord)

#define ABSENT(name) void name(void) { fputs("the test's driver lacks " #name "\n", stderr); abort(); }
ABSENT(cuDeviceGetName) ABSENT(cuGetErrorString) ABSENT(cuTensorMapEncodeTiled)
ABSENT(cudaEventCreate) ABSENT(cudaEventElapsedTime)
ABSENT(cudaFreeHost)
ABSENT(cudaGetDeviceProperties) ABSENT(cudaGraphDestroy)
ABSENT(cudaGraphExecDestroy) ABSENT(cudaGraphInstantiate) ABSENT(cudaGraphLaunch)
ABSENT(cudaMallocHost) ABSENT(cudaMemcpyPeerAsync)
ABSENT(cudaStreamBeginCapture) ABSENT(cudaStreamCreate) ABSENT(cudaStreamCreateWithFlags)
ABSENT(cudaStreamDestroy) ABSENT(cudaStreamEndCapture)
