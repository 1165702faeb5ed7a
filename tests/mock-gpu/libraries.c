/* Asks the real rocBLAS, hipBLASLt or MIOpen for work. The matrices' addresses are made up, since no kernel runs.
 *
 *   cc libraries.c -o libraries && MOCKGPU_DISPATCHES=1 ./load PREFIX gfx90a -- ./libraries LIBRARY MODE
 *
 * spread  many types, transposes and sizes; MIOpen prints the solvers that it picks
 * first   one GEMM, and then the CPU milliseconds and the peak MiB that it took
 * choose  the same, but the library only reads its data files and chooses a kernel
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#define TRY(name, ...) ((int (*)())dlsym(library, #name))(__VA_ARGS__)
#define CALL(name, ...) check(#name, TRY(name, __VA_ARGS__))
#define COUNT(array) (sizeof array / sizeof *array)

enum { NO_TRANSPOSE = 111, TRANSPOSE = 112 };
struct problem { int type, transpose_a, transpose_b; long m, n, k; };

static const long A = 1l << 40, B = 2l << 40, C = 3l << 40;
static const float one_float[4] = {1};
static const double one_double[2] = {1};
static void *library, *stream, *handle;
static int launches;

static void check(const char *name, int status) {
  if (status) fprintf(stderr, "%s failed with %d\n", name, status), _exit(1);
}

static double cpu_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static int rocblas(struct problem p) {
  /* f32, f16, bf16, f64 and complex f32, each with the type that it is computed in. */
  static const int types[][2] = {{151, 151}, {150, 151}, {168, 151}, {152, 152}, {154, 154}};
  int type = types[p.type][0], compute = types[p.type][1];
  const void *one = type == 152 ? (const void *)one_double : one_float;
  if (!handle) {
    CALL(rocblas_create_handle, &handle);
    CALL(rocblas_set_stream, handle, stream);
    if (!launches) CALL(rocblas_start_device_memory_size_query, handle);
  }
  long lda = p.transpose_a == TRANSPOSE ? p.k : p.m, ldb = p.transpose_b == TRANSPOSE ? p.n : p.k;
  int status = TRY(rocblas_gemm_ex, handle, p.transpose_a, p.transpose_b, p.m, p.n, p.k, one, A, type, lda, B, type, ldb,
                   one, C, type, p.m, C, type, p.m, compute, 0, 0, 0);
  /* A query for the size of the workspace answers that it is unchanged or increased. */
  return !launches && (status == 9 || status == 10) ? 0 : status;
}

static int hipblaslt(struct problem p) {
  /* f16, bf16 and f32. */
  static const int types[] = {2, 14, 0};
  enum { COMPUTE_FP32 = 2 };
  static char algorithm[4096];
  void *product, *a, *b, *c, *preference;
  int type = types[p.type], found = 0, a_is_turned = p.transpose_a == TRANSPOSE, b_is_turned = p.transpose_b == TRANSPOSE;
  if (!handle) CALL(hipblasLtCreate, &handle);
  CALL(hipblasLtMatmulDescCreate, &product, COMPUTE_FP32, 0);
  CALL(hipblasLtMatmulDescSetAttribute, product, 0, &p.transpose_a, sizeof(int));
  CALL(hipblasLtMatmulDescSetAttribute, product, 1, &p.transpose_b, sizeof(int));
  CALL(hipblasLtMatrixLayoutCreate, &a, type, a_is_turned ? p.k : p.m, a_is_turned ? p.m : p.k, a_is_turned ? p.k : p.m);
  CALL(hipblasLtMatrixLayoutCreate, &b, type, b_is_turned ? p.n : p.k, b_is_turned ? p.k : p.n, b_is_turned ? p.n : p.k);
  CALL(hipblasLtMatrixLayoutCreate, &c, type, p.m, p.n, p.m);
  CALL(hipblasLtMatmulPreferenceCreate, &preference);
  if (TRY(hipblasLtMatmulAlgoGetHeuristic, handle, product, a, b, c, c, preference, 1, algorithm, &found) || !found) return -1;
  if (!launches) return 0;
  return TRY(hipblasLtMatmul, handle, product, one_float, A, a, B, b, one_float, C, c, C, c, algorithm, 0l, 0l, stream);
}

/* Layers of ResNet-50, which its databases know. */
static int miopen(struct problem p) {
  struct { float time; size_t workspace; unsigned long id; int algorithm; } solutions[16];
  int type = !p.type, batch = p.transpose_a == TRANSPOSE ? 256 : 64, filter = p.transpose_b == TRANSPOSE ? 3 : 1;
  void *input, *weights, *convolution;
  size_t count;
  if (!handle) CALL(miopenCreateWithStream, &handle, stream);
  CALL(miopenCreateTensorDescriptor, &input);
  CALL(miopenCreateTensorDescriptor, &weights);
  CALL(miopenCreateConvolutionDescriptor, &convolution);
  CALL(miopenSet4dTensorDescriptor, input, type, batch, p.m, p.n, p.n);
  CALL(miopenSet4dTensorDescriptor, weights, type, p.m, p.m, filter, filter);
  CALL(miopenInitConvolutionDescriptor, convolution, 0, filter / 2, filter / 2, 1, 1, 1, 1);
  CALL(miopenConvolutionForwardGetSolution, handle, weights, input, convolution, input, COUNT(solutions), &count, solutions);
  for (size_t i = 0; launches && i < count; i++) printf("solver %lu, recorded time %g\n", solutions[i].id, solutions[i].time);
  return !count;
}

int main(int count, char **arguments) {
  static const long gemms[][3] = {{1024, 1024, 1024}, {31, 17, 65}, {4096, 128, 8192}, {3000, 5000, 256}};
  static const long layers[][3] = {{64, 56}, {128, 28}, {256, 14}, {512, 7}};
  if (count != 3) return fputs("usage: libraries LIBRARY spread|first|choose\n", stderr), 2;
  if (!(library = dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL))) return fprintf(stderr, "%s\n", dlerror()), 1;
  CALL(hipInit, 0);
  CALL(hipStreamCreate, &stream);
  launches = strcmp(arguments[2], "choose") != 0;
  int (*run)(struct problem) = dlsym(library, "miopenCreate") ? miopen : dlsym(library, "rocblas_gemm_ex") ? rocblas : hipblaslt;
  const long(*sizes)[3] = run == miopen ? layers : gemms;

  if (!strcmp(arguments[2], "spread")) {
    for (int i = 0; i < 16 * (run == rocblas ? 5 : run == hipblaslt ? 3 : 2); i++) {
      const long *size = sizes[i % 4];
      int status = run((struct problem){i / 16, NO_TRANSPOSE + i / 4 % 2, NO_TRANSPOSE + i / 8 % 2, size[0], size[1], size[2]});
      CALL(hipStreamSynchronize, stream);
      printf("problem %d: status %d\n", i, status);
    }
  } else {
    /* It is fp16, for which even rocBLAS's query reads the catalogues. */
    struct problem first = {run == rocblas, TRANSPOSE, NO_TRANSPOSE, sizes[0][0], sizes[0][1], sizes[0][2]};
    double start = cpu_ms();
    check("the call", run(first));
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("%.1f %ld\n", cpu_ms() - start, usage.ru_maxrss >> 10);
  }
  fflush(stdout);
  _exit(0);
}
