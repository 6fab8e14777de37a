/* Stands in for CUDA, cuBLAS, cuDNN and TensorRT's runtime. Memory is host memory, and copies are real, also in a
   replayed graph. A replay and the driver's copies happen only when their stream is waited for, as late as they may.
   Kernels are counted, and compute nothing. dry_cuda.py builds this, and reads and sets the dry_ names. */
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
  LAUNCHES, CONVOLUTIONS, DEVICE_COPIES, UPLOADED, DOWNLOADED, DOWNLOADED_PINNED, CAPTURES, REPLAYS, ILLEGAL_IN_CAPTURE,
  UPLOADED_PINNED, COPIES_DURING_REPLAY, TRANSPOSED_CONVOLUTIONS, COUNTERS
};
atomic_llong dry_counters[COUNTERS];
int dry_capture_fails, dry_cudnn_fails, dry_capture_microseconds, dry_devices_used, dry_fusion_fails;
int dry_replay_microseconds = 50, dry_separate_bias_microseconds;
int dry_devices = 2, dry_driver = CUDART_VERSION, dry_major = 9, dry_minor = 0;

struct graph { int count, microseconds; struct { void *to; const void *from; size_t size; } copies[4096]; };
static __thread struct graph *capturing, *launched, queued;
static __thread int device, outer_device, is_fused;
static atomic_int global_captures, pinned_count, replaying;
static struct { const char *start; size_t size; } pinned[4096];

/* Allocating and waiting are illegal during this thread's capture, and during any thread's capture in global mode. */
static int unsafe_call(void) { dry_counters[ILLEGAL_IN_CAPTURE] += capturing || global_captures; return 0; }
static int allocate(void **pointer, size_t size) { unsafe_call(); return (*pointer = calloc(size + 256, 1)) ? 0 : 2; }
static int handle(void **pointer) { *pointer = calloc(64, 1); return 0; }
static int launch(void) { dry_counters[LAUNCHES]++; dry_devices_used |= 1 << device; return 0; }
static int is_pinned(const char *address) {
  for (int i = 0; i < pinned_count; i++)
    if (address >= pinned[i].start && address < pinned[i].start + pinned[i].size) return 1;
  return 0;
}
static int copy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind) {
  if (kind == cudaMemcpyHostToDevice) dry_counters[UPLOADED] += size;
  else if (kind == cudaMemcpyDeviceToHost) dry_counters[DOWNLOADED] += size;
  else dry_counters[DEVICE_COPIES]++;
  if (kind == cudaMemcpyDeviceToHost && is_pinned(to)) dry_counters[DOWNLOADED_PINNED] += size;
  if (kind == cudaMemcpyHostToDevice && is_pinned(from)) dry_counters[UPLOADED_PINNED] += size;
  if (!capturing) memmove(to, from, size);
  else if (capturing->count == 4096) abort();
  else capturing->copies[capturing->count++] = (typeof(capturing->copies[0])){to, from, size};
  return 0;
}
static int finish(void) {
  if (launched) {
    replaying++;
    usleep(dry_replay_microseconds + launched->microseconds); /* so that threads overlap, as they do while a GPU works */
    for (int i = 0; i < launched->count; i++) memmove(launched->copies[i].to, launched->copies[i].from, launched->copies[i].size);
    replaying--;
  }
  launched = NULL;
  return unsafe_call();
}

cudaError_t cudaMalloc(void **p, size_t n) { dry_devices_used |= 1 << device; return allocate(p, n); }
cudaError_t cudaMallocHost(void **p, size_t n) { return allocate(p, n); }
cudaError_t cudaHostAlloc(void **p, size_t n, unsigned flags) {
  if (pinned_count == 4096 || allocate(p, n)) return 2;
  pinned[pinned_count++] = (typeof(pinned[0])){*p, n};
  return 0;
}
cudaError_t cudaFree(void *p) { free(p); return 0; }
cudaError_t cudaFreeHost(void *p) { free(p); return 0; }
cudaError_t cudaMemcpy(void *t, const void *f, size_t n, enum cudaMemcpyKind k) { unsafe_call(); return copy(t, f, n, k); }
cudaError_t cudaMemcpyAsync(void *t, const void *f, size_t n, enum cudaMemcpyKind k, cudaStream_t s) { return copy(t, f, n, k); }
cudaError_t cudaMemsetAsync(void *p, int value, size_t n, cudaStream_t s) { memset(p, value, n); return launch(); }
cudaError_t cudaStreamSynchronize(cudaStream_t s) { return finish(); }
cudaError_t cudaDeviceSynchronize(void) { return finish(); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *s, unsigned flags) { return handle((void **)s); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *e, unsigned flags) { return handle((void **)e); }
cudaError_t cudaStreamBeginCapture(cudaStream_t s, enum cudaStreamCaptureMode mode) {
  capturing = calloc(1, sizeof *capturing);
  global_captures += mode == cudaStreamCaptureModeGlobal;
  dry_counters[CAPTURES]++;
  usleep(dry_capture_microseconds);
  return 0;
}
cudaError_t cudaStreamEndCapture(cudaStream_t s, cudaGraph_t *g) {
  *g = (cudaGraph_t)capturing;
  capturing = NULL;
  global_captures -= global_captures > 0;
  return dry_capture_fails ? cudaErrorStreamCaptureInvalidated : 0;
}
cudaError_t cudaStreamIsCapturing(cudaStream_t s, enum cudaStreamCaptureStatus *is) { *is = capturing != NULL; return 0; }
cudaError_t cudaGraphInstantiate(cudaGraphExec_t *e, cudaGraph_t g, unsigned long long flags) { *e = (cudaGraphExec_t)g; return 0; }
cudaError_t cudaGraphLaunch(cudaGraphExec_t e, cudaStream_t s) {
  finish();
  launched = (struct graph *)e;
  dry_counters[REPLAYS]++;
  return 0;
}
cudaError_t cudaGetDeviceCount(int *count) { *count = dry_devices; return 0; }
cudaError_t cudaSetDevice(int chosen) { device = chosen; return chosen < dry_devices ? 0 : cudaErrorInvalidDevice; }
cudaError_t cudaGetDevice(int *current) { *current = device; return 0; }
cudaError_t cudaGetLastError(void) { return 0; }
cudaError_t cudaRuntimeGetVersion(int *version) { *version = CUDART_VERSION; return 0; }
cudaError_t cudaDriverGetVersion(int *version) { *version = dry_driver; return 0; }
cudaError_t cudaMemGetInfo(size_t *unused, size_t *total) { *unused = *total = 16ULL << 30; return 0; }
const char *cudaGetErrorString(cudaError_t e) { return "stand-in"; }
const char *cudaGetErrorName(cudaError_t e) { return "stand-in"; }
cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr what, int device) {
  *value = what == cudaDevAttrComputeCapabilityMajor ? dry_major : what == cudaDevAttrComputeCapabilityMinor ? dry_minor
         : what == cudaDevAttrMultiProcessorCount ? 132 : what == cudaDevAttrWarpSize ? 32
         : what == cudaDevAttrMaxThreadsPerBlock ? 1024 : 49152;
  return 0;
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *n, const void *f, int b, size_t m, unsigned flags) { *n = 2; return 0; }
cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *a, const void *f) {
  *a = (struct cudaFuncAttributes){.maxThreadsPerBlock = 1024, .ptxVersion = 90, .binaryVersion = 90};
  return 0;
}
cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *p, int device) {
  *p = (struct cudaDeviceProp){
      .name = "stand-in", .major = dry_major, .minor = dry_minor, .multiProcessorCount = 132, .warpSize = 32, .maxThreadsPerBlock = 1024,
      .maxThreadsPerMultiProcessor = 2048, .maxThreadsDim = {1024, 1024, 64}, .maxGridSize = {INT32_MAX, 65535, 65535},
      .sharedMemPerBlock = 49152, .sharedMemPerBlockOptin = 232448, .totalGlobalMem = 16ULL << 30};
  return 0;
}

int cuInit(unsigned flags) { return 0; }
int cuDeviceGet(int *found, int ordinal) { *found = ordinal; return 0; }
int cuDeviceGetCount(int *count) { *count = dry_devices; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strncpy(name, "stand-in", size); return 0; }
int cuDriverGetVersion(int *version) { *version = dry_driver; return 0; }
int cuDeviceGetAttribute(int *value, int what, int device) { return cudaDeviceGetAttribute(value, what, device); }
int cuDevicePrimaryCtxRetain(intptr_t *context, int device) { *context = device + 1; return 0; }
static __thread int has_context;
int cuCtxSetCurrent(intptr_t context) { device = context - 1; has_context++; return 0; }
int cuCtxPushCurrent(intptr_t context) { outer_device = device; return cuCtxSetCurrent(context); }
int cuCtxPopCurrent(intptr_t *context) { device = outer_device; has_context--; return 0; }
enum { INVALID_CONTEXT = 201 };
int cuMemHostAlloc(void **p, size_t n, unsigned flags) { return has_context ? cudaHostAlloc(p, n, flags) : INVALID_CONTEXT; }
int cuMemFreeHost(void *p) { return unsafe_call(); }
static __thread enum cudaMemcpyKind queued_kind;
static int queue(void *to, const void *from, size_t size, enum cudaMemcpyKind kind) {
  queued.copies[queued.count++] = (typeof(queued.copies[0])){to, from, size};
  queued_kind = kind;
  return has_context ? 0 : INVALID_CONTEXT;
}
int cuMemcpyHtoDAsync(void *t, const void *f, size_t n, void *s) { return queue(t, f, n, cudaMemcpyHostToDevice); }
int cuMemcpyDtoHAsync(void *t, const void *f, size_t n, void *s) { return queue(t, f, n, cudaMemcpyDeviceToHost); }
int cuMemcpyDtoDAsync(void *t, const void *f, size_t n, void *s) { return queue(t, f, n, cudaMemcpyDeviceToDevice); }
int cuStreamSynchronize(void *s) {
  dry_counters[COPIES_DURING_REPLAY] += replaying ? queued.count : 0;
  for (int i = 0; i < queued.count; i++) copy(queued.copies[i].to, queued.copies[i].from, queued.copies[i].size, queued_kind);
  queued.count = 0;
  return unsafe_call();
}
/* How cuda.bindings finds them. */
int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
  *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), strcmp(name, "cuGetProcAddress") ? name : "cuGetProcAddress_v2");
  return 0;
}

int cublasCreate_v2(void **h) { return handle(h); }
int cublasLtCreate(void **h) { return handle(h); }

size_t cudnnGetVersion(void) { return 91500; }
size_t cudnnGetCudartVersion(void) { return CUDART_VERSION; }
const char *cudnnGetErrorString(int status) { return "stand-in"; }
int cudnnCreate(void **h) { return dry_cudnn_fails ? 1001 : handle(h); }
enum { EXECUTION_PLAN = 5, CONVOLUTION = 10, TRANSPOSED_CONVOLUTION = 12, POINTWISE = 13 };
int cudnnBackendCreateDescriptor(int kind, void **d) {
  if (kind == CONVOLUTION || kind == POINTWISE) is_fused = kind == POINTWISE;
  dry_counters[TRANSPOSED_CONVOLUTIONS] += kind == TRANSPOSED_CONVOLUTION;
  handle(d);
  *(int *)*d = kind;
  return 0;
}
int cudnnBackendFinalize(void *d) { return dry_fusion_fails && is_fused && *(int *)d == EXECUTION_PLAN ? 3000 : 0; }
int cudnnAddTensor(void) { if (capturing) capturing->microseconds += dry_separate_bias_microseconds; return launch(); }
int cudnnBackendExecute(void *h, void *plan, void *data) { dry_counters[CONVOLUTIONS]++; return launch(); }
int cudnnBackendGetAttribute(void *d, int name, int type, int64_t wanted, int64_t *count, void *values) {
  enum { INT64 = 3, DESCRIPTOR = 15, INT32 = 23 };
  if (count) *count = type == DESCRIPTOR || type == INT64;
  if (type == INT64 && wanted) *(int64_t *)values = 0;
  if (type == INT32 && wanted) *(int32_t *)values = 0;
  return 0;
}

/* A TensorRT object is a table of methods and a pointer to its implementation, which is another such object. Every
   method of this one returns nothing, and the one that is given a large block to deserialise keeps a copy of it. */
char *dry_engine;
size_t dry_engine_size;
static void *any_method(void *self, const char *data, size_t size) {
  if (size > 1000 && size < 1 << 30 && !memcmp(data, "engine", 6)) dry_engine = memcpy(malloc(size), data, dry_engine_size = size);
  return NULL;
}
static void *const methods[256] = {[0 ... 255] = any_method};
static const void *object[2] = {methods, object};
void *createInferRuntime_INTERNAL(void *logger, int version) { return object; }
void *createInferBuilder_INTERNAL(void *logger, int version) { return object; }
void *getPluginRegistry(void) { return object; }
int getInferLibVersion(void) { return 101401; }

/* Every other entry point that dry_cuda.py finds in the provider is one of these three. */
int dry_nothing(void) { return 0; }
int dry_launch(void) { return launch(); }
int dry_create(void **d) { return handle(d); }
