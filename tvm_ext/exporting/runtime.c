/* What tvm_ext's kernels need around them: errors, memory, threads and a check of the CPU.
 *
 * An export puts _GNU_SOURCE and its sizes before this text, and its program after it. Each name is
 * static or made by TVM_NAME, so exports link with each other, and with TVM's own runtime.
 */

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#ifdef __cplusplus
#define TVM_LINKED extern "C" __attribute__((visibility("hidden")))
#else
#define TVM_LINKED extern __attribute__((visibility("hidden")))
#endif
#define TVM_OFFERED static __attribute__((unused, noinline)) /* to a program that may not need it */
#define TVM_TRY(status) if (status) return 1
#define TVM_REQUIRE(holds, ...) if (!(holds)) return tvm_fail(__VA_ARGS__)
#define TVM_LOAD(x) __atomic_load_n(&(x), __ATOMIC_SEQ_CST)
#define TVM_STORE(x, value) __atomic_store_n(&(x), value, __ATOMIC_SEQ_CST)

/* ---- Errors ---- */

static __thread char tvm_message[512];

static int tvm_fail(const char *format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(tvm_message, sizeof tvm_message, format, values);
  va_end(values);
  return 1;
}

TVM_LINKED void TVM_NAME(__raise)(const char *kind, const char **parts, int32_t count) {
  (void)kind;
  tvm_message[0] = 0;
  for (int32_t i = 0; i < count; i++)
    if (parts[i]) strncat(tvm_message, parts[i], sizeof tvm_message - strlen(tvm_message) - 1);
}

const char *TVM_NAME(_error)(void) { return tvm_message; }

/* ---- The CPU. TVM_FEATURES has LLVM's names for what the kernels may use, between spaces. ---- */

static int tvm_require_feature(const char *spaced_name, int is_present) {
  TVM_REQUIRE(is_present || !strstr(TVM_FEATURES, spaced_name),
              "this CPU lacks%sinstructions: export the code for an older mcpu", spaced_name);
  return 0;
}

#ifdef __x86_64__
#include <cpuid.h>

static int tvm_check_cpu(void) {
  enum { EAX, EBX, ECX, EDX, YMM = 0x6, ZMM = 0xe6, APX = 0x80000 };
  static const struct {
    const char *name;
    unsigned leaf, subleaf, word, bit, state; /* the last is what the system must save */
  } features[] = {
      {" sse3 ", 1, 0, ECX, 0, 0},            {" ssse3 ", 1, 0, ECX, 9, 0},
      {" sse4.1 ", 1, 0, ECX, 19, 0},         {" sse4.2 ", 1, 0, ECX, 20, 0},
      {" popcnt ", 1, 0, ECX, 23, 0},         {" avx ", 1, 0, ECX, 28, YMM},
      {" avx2 ", 7, 0, EBX, 5, YMM},          {" fma ", 1, 0, ECX, 12, YMM},
      {" f16c ", 1, 0, ECX, 29, YMM},         {" movbe ", 1, 0, ECX, 22, 0},
      {" bmi ", 7, 0, EBX, 3, 0},             {" bmi2 ", 7, 0, EBX, 8, 0},
      {" avx512f ", 7, 0, EBX, 16, ZMM},      {" avx512dq ", 7, 0, EBX, 17, ZMM},
      {" avx512ifma ", 7, 0, EBX, 21, ZMM},   {" avx512cd ", 7, 0, EBX, 28, ZMM},
      {" avx512bw ", 7, 0, EBX, 30, ZMM},     {" avx512vl ", 7, 0, EBX, 31, ZMM},
      {" avx512vbmi ", 7, 0, ECX, 1, ZMM},    {" avx512vbmi2 ", 7, 0, ECX, 6, ZMM},
      {" gfni ", 7, 0, ECX, 8, 0},            {" avx512vnni ", 7, 0, ECX, 11, ZMM},
      {" avx512bitalg ", 7, 0, ECX, 12, ZMM}, {" avx512vpopcntdq ", 7, 0, ECX, 14, ZMM},
      {" avx512fp16 ", 7, 0, EDX, 23, ZMM},   {" avx512bf16 ", 7, 1, EAX, 5, ZMM},
      {" avxvnni ", 7, 1, EAX, 4, YMM},       {" avxifma ", 7, 1, EAX, 23, YMM},
      {" avxvnniint8 ", 7, 1, EDX, 4, YMM},   {" avxneconvert ", 7, 1, EDX, 5, YMM},
      {" avxvnniint16 ", 7, 1, EDX, 10, YMM}, {" avx10.2 ", 7, 1, EDX, 19, ZMM},
      {" egpr ", 7, 1, EDX, 21, APX},         {" lzcnt ", 0x80000001, 0, ECX, 5, 0},
      {" sse4a ", 0x80000001, 0, ECX, 6, 0},  {" xop ", 0x80000001, 0, ECX, 11, YMM},
      {" fma4 ", 0x80000001, 0, ECX, 16, YMM}, {" tbm ", 0x80000001, 0, ECX, 21, 0},
  };
  unsigned r[4] = {0}, saved = 0, high;
  if (__get_cpuid(1, r, r + 1, r + 2, r + 3) && r[ECX] & bit_OSXSAVE)
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
  for (size_t i = 0; i < sizeof features / sizeof *features; i++) {
    int is_listed = __get_cpuid_count(features[i].leaf, features[i].subleaf, r, r + 1, r + 2, r + 3)
                    && r[features[i].word] >> features[i].bit & 1;
    TVM_TRY(tvm_require_feature(features[i].name, is_listed && !(features[i].state & ~saved)));
  }
  return 0;
}
#else
#include <sys/auxv.h>

static int tvm_check_cpu(void) {
  static const struct {
    const char *name;
    unsigned long word, bit;
  } features[] = {
      {" fullfp16 ", AT_HWCAP, 10},   {" rdm ", AT_HWCAP, 12},    {" dotprod ", AT_HWCAP, 20},
      {" complxnum ", AT_HWCAP, 14},  {" sha3 ", AT_HWCAP, 17},   {" sve ", AT_HWCAP, 22},
      {" fp16fml ", AT_HWCAP, 23},    {" sve2 ", AT_HWCAP2, 1},   {" fptoint ", AT_HWCAP2, 8},
      {" i8mm ", AT_HWCAP2, 13},      {" bf16 ", AT_HWCAP2, 14},  {" cssc ", AT_HWCAP2, 34},
      {" mops ", AT_HWCAP2, 43},
  };
  for (size_t i = 0; i < sizeof features / sizeof *features; i++)
    TVM_TRY(tvm_require_feature(features[i].name,
                                getauxval(features[i].word) >> features[i].bit & 1));
  return 0;
}
#endif

/* ---- Memory. A block only ever grows, so calls after the first few allocate nothing. ---- */

typedef struct tvm_block {
  void *data;
  size_t size;
  int is_taken;
  struct tvm_block *next;
} tvm_block;

enum { TVM_ALIGNMENT = 64, TVM_HUGE_PAGE = 2 << 20 };

/* At least `size` bytes, whose old contents may be lost, or NULL. */
static void *tvm_reserve(tvm_block *block, size_t size) {
  int is_large = size >= TVM_HUGE_PAGE;
  if (block->data && block->size >= size) return block->data;
  free(block->data);
  if (posix_memalign(&block->data, is_large ? TVM_HUGE_PAGE : TVM_ALIGNMENT, size ? size : 1)) {
    tvm_fail("out of memory: %zu bytes are needed", size);
    return block->data = NULL;
  }
  if (is_large) madvise(block->data, size, MADV_HUGEPAGE);
  block->size = size;
  return block->data;
}

/* The same, from the first block of a chain that is not taken. */
static void *tvm_take(tvm_block **chain, size_t size) {
  while (*chain && (*chain)->is_taken) chain = &(*chain)->next;
  if (!*chain && !(*chain = (tvm_block *)calloc(1, sizeof **chain))) {
    tvm_fail("out of memory");
    return NULL;
  }
  (*chain)->is_taken = tvm_reserve(*chain, size) != NULL;
  return (*chain)->data;
}

/* A kernel that fails may not have given its workspaces back. */
static void tvm_release_all(tvm_block *chain) {
  for (; chain; chain = chain->next) chain->is_taken = 0;
}

static void tvm_free_chain(tvm_block *chain) {
  for (tvm_block *next; chain; chain = next) {
    next = chain->next;
    free(chain->data);
    free(chain);
  }
}

static __thread tvm_block **tvm_workspaces; /* of the call or the worker that this thread runs */

TVM_LINKED void *TVM_NAME(__allocate)(int device, int id, uint64_t size, int code, int bits) {
  (void)device, (void)id, (void)code, (void)bits;
  return tvm_take(tvm_workspaces, size);
}

TVM_LINKED int TVM_NAME(__release)(int device, int id, void *data) {
  (void)device, (void)id;
  for (tvm_block *block = *tvm_workspaces; block; block = block->next)
    if (block->data == data) block->is_taken = 0;
  return 0;
}

/* ---- Threads. One parallel loop at a time has the workers, and any other runs alone. ---- */

typedef struct {
  void *barrier;
  int32_t count;
} tvm_group;
typedef int tvm_task(int number, tvm_group *group, void *closure);

enum { TVM_IDLE, TVM_POSTED, TVM_RUNNING, TVM_STOPPED };
/* An idle worker yields this often, which bridges the gap between two kernels, and then sleeps. */
enum { TVM_SPINS = 300, TVM_MOST_THREADS = 256 };

typedef struct __attribute__((aligned(128))) {
  int state;
  pthread_t thread;
  tvm_block *workspaces;
} tvm_worker;

static struct {
  int is_busy, started, sleepers, has_failed, wanted, cores;
  tvm_task *task;
  tvm_group group;
  void *closure;
  char message[sizeof tvm_message];
  tvm_worker workers[TVM_MOST_THREADS]; /* worker i runs task i + 1 */
} tvm_pool;
static pthread_mutex_t tvm_lock = PTHREAD_MUTEX_INITIALIZER; /* for sleeping, and the idle calls */
static pthread_cond_t tvm_wakeup = PTHREAD_COND_INITIALIZER;

void TVM_NAME(_set_threads)(int count) { TVM_STORE(tvm_pool.wanted, count); }

/* The CPUs of this thread's affinity, within a container's quota. */
static int tvm_count_cores(void) {
  cpu_set_t allowed;
  long count = sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);
  long quota, period;
  FILE *limit = fopen("/sys/fs/cgroup/cpu.max", "re");
  if (limit && fscanf(limit, "%ld %ld", &quota, &period) == 2 && quota < count * period)
    count = (quota + period - 1) / period;
  if (limit) fclose(limit);
  return (int)count;
}

static int tvm_change(int *state, int from, int to) {
  return __atomic_compare_exchange_n(state, &from, to, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

static void tvm_run_task(int number) {
  int status = tvm_pool.task(number, &tvm_pool.group, tvm_pool.closure);
  if (status && tvm_change(&tvm_pool.has_failed, 0, 1)) strcpy(tvm_pool.message, tvm_message);
}

static void *tvm_work(void *argument) {
  tvm_worker *self = (tvm_worker *)argument;
  tvm_workspaces = &self->workspaces;
  for (int spins = 0, state; (state = TVM_LOAD(self->state)) != TVM_STOPPED;) {
    if (state == TVM_POSTED && tvm_change(&self->state, TVM_POSTED, TVM_RUNNING)) {
      tvm_run_task((int)(self - tvm_pool.workers) + 1);
      tvm_release_all(self->workspaces);
      TVM_STORE(self->state, TVM_IDLE);
      spins = 0;
    } else if (++spins < TVM_SPINS) {
      sched_yield();
    } else {
      pthread_mutex_lock(&tvm_lock);
      __atomic_add_fetch(&tvm_pool.sleepers, 1, __ATOMIC_SEQ_CST);
      if (TVM_LOAD(self->state) == TVM_IDLE) pthread_cond_wait(&tvm_wakeup, &tvm_lock);
      __atomic_sub_fetch(&tvm_pool.sleepers, 1, __ATOMIC_SEQ_CST);
      pthread_mutex_unlock(&tvm_lock);
      spins = 0;
    }
  }
  return NULL;
}

static void tvm_post(int workers, int state) {
  for (int i = 0; i < workers; i++) TVM_STORE(tvm_pool.workers[i].state, state);
  if (!TVM_LOAD(tvm_pool.sleepers)) return;
  pthread_mutex_lock(&tvm_lock);
  pthread_cond_broadcast(&tvm_wakeup);
  pthread_mutex_unlock(&tvm_lock);
}

/* How many of `count` workers there are. None of them takes the program's signals. */
static int tvm_start_workers(int count) {
  sigset_t all, before;
  if (tvm_pool.started >= count) return count;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  for (; tvm_pool.started < count; tvm_pool.started++) {
    tvm_worker *worker = &tvm_pool.workers[tvm_pool.started];
    if (pthread_create(&worker->thread, NULL, tvm_work, worker)) break;
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return tvm_pool.started;
}

TVM_LINKED int TVM_NAME(__launch)(tvm_task *task, void *closure, int any_count) {
  int wanted = TVM_LOAD(tvm_pool.wanted), count = wanted > 0 ? wanted : tvm_pool.cores;
  tvm_group alone = {NULL, 1};
  (void)any_count;
  if (count < 2 || !tvm_change(&tvm_pool.is_busy, 0, 1)) return task(0, &alone, closure);
  int workers = tvm_start_workers((count < TVM_MOST_THREADS ? count : TVM_MOST_THREADS) - 1);
  tvm_pool.task = task, tvm_pool.closure = closure, tvm_pool.group.count = workers + 1;
  tvm_pool.has_failed = 0;
  tvm_post(workers, TVM_POSTED);
  tvm_run_task(0);
  /* A worker that is still waiting for a CPU is not waited for. */
  for (int i = 0; i < workers; i++)
    if (tvm_change(&tvm_pool.workers[i].state, TVM_POSTED, TVM_IDLE)) tvm_run_task(i + 1);
  for (int i = 0; i < workers; i++)
    while (TVM_LOAD(tvm_pool.workers[i].state) != TVM_IDLE) sched_yield();
  int status = tvm_pool.has_failed && tvm_fail("%s", tvm_pool.message);
  TVM_STORE(tvm_pool.is_busy, 0);
  return status;
}

/* ---- Calls. Each has memory of its own, which a later call takes over. ---- */

typedef union {
  int64_t i;
  double f;
  void *p;
} tvm_value;

typedef struct { /* TVMFFIAny */
  int32_t kind, padding;
  tvm_value value;
} tvm_any;
enum { TVM_INT = 1, TVM_BOOL = 2, TVM_FLOAT = 3, TVM_TENSOR = 7 };

typedef struct { /* DLTensor, and then the arrays that it points to */
  const void *data;
  int32_t device, device_id, rank;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t offset;
  int64_t extents[TVM_RANK], steps[TVM_RANK];
} tvm_tensor;

typedef struct tvm_call {
  struct tvm_call *next;
  tvm_block planned, growing[TVM_BLOCKS], *workspaces, *lists;
  tvm_value variables[TVM_VARIABLES];
  tvm_any arguments[TVM_ARGUMENTS], result;
  tvm_tensor tensors[TVM_ARGUMENTS];
  int32_t count; /* of the next kernel's arguments so far */
} tvm_call;

typedef int tvm_kernel(void *self, tvm_any *arguments, int32_t count, tvm_any *result);

static tvm_call *tvm_idle_calls;
static char tvm_refusal[sizeof tvm_message]; /* why this CPU will not do */

static void tvm_before_fork(void) { pthread_mutex_lock(&tvm_lock); }
static void tvm_in_parent(void) { pthread_mutex_unlock(&tvm_lock); }

/* The child has none of the workers. */
static void tvm_in_child(void) {
  memset(tvm_pool.workers, 0, sizeof tvm_pool.workers);
  tvm_pool.is_busy = tvm_pool.started = tvm_pool.sleepers = 0;
  pthread_cond_init(&tvm_wakeup, NULL);
  pthread_mutex_unlock(&tvm_lock);
}

static void tvm_set_up(void) {
  if (tvm_check_cpu()) strcpy(tvm_refusal, tvm_message);
  tvm_pool.cores = tvm_count_cores();
  pthread_atfork(tvm_before_fork, tvm_in_parent, tvm_in_child);
}

static int tvm_end(tvm_call *call, int status) {
  tvm_release_all(call->workspaces);
  tvm_free_chain(call->lists);
  call->lists = NULL, call->count = 0;
  pthread_mutex_lock(&tvm_lock);
  call->next = tvm_idle_calls;
  tvm_idle_calls = call;
  pthread_mutex_unlock(&tvm_lock);
  return status;
}

static int tvm_begin(tvm_call **made) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, tvm_set_up);
  TVM_REQUIRE(!tvm_refusal[0], "%s", tvm_refusal);
  pthread_mutex_lock(&tvm_lock);
  tvm_call *call = tvm_idle_calls;
  if (call) tvm_idle_calls = call->next;
  pthread_mutex_unlock(&tvm_lock);
  TVM_REQUIRE(call || (call = (tvm_call *)calloc(1, sizeof *call)), "out of memory");
  tvm_workspaces = &call->workspaces;
  *made = call;
  return tvm_reserve(&call->planned, TVM_PLANNED_BYTES) ? 0 : tvm_end(call, 1);
}

/* At exit, or when a library is unloaded. What a running call uses is left alone. */
__attribute__((destructor)) static void tvm_tear_down(void) {
  if (tvm_change(&tvm_pool.is_busy, 0, 1)) {
    tvm_post(tvm_pool.started, TVM_STOPPED);
    for (int i = 0; i < tvm_pool.started; i++) {
      pthread_join(tvm_pool.workers[i].thread, NULL);
      tvm_free_chain(tvm_pool.workers[i].workspaces);
    }
  }
  pthread_mutex_lock(&tvm_lock);
  for (tvm_call *call; (call = tvm_idle_calls); free(call)) {
    tvm_idle_calls = call->next;
    free(call->planned.data);
    for (int i = 0; i < TVM_BLOCKS; i++) free(call->growing[i].data);
    tvm_free_chain(call->workspaces);
  }
  pthread_mutex_unlock(&tvm_lock);
}

/* ---- What a program is written in. Every extent is an int64_t. ---- */

/* The place of the next kernel's next argument. */
TVM_OFFERED tvm_value *tvm_pass(tvm_call *call, int kind) {
  call->arguments[call->count].kind = kind;
  return &call->arguments[call->count++].value;
}

TVM_OFFERED void tvm_pass_tensor(tvm_call *call, const void *data, int code, int bits, int rank,
                                 ...) {
  tvm_tensor *x = &call->tensors[call->count];
  uint64_t step = 1;
  va_list extents;
  x->data = data, x->device = 1, x->rank = rank, x->shape = x->extents, x->strides = x->steps;
  x->code = (uint8_t)code, x->bits = (uint8_t)bits, x->lanes = 1;
  va_start(extents, rank);
  for (int i = 0; i < rank; i++) x->extents[i] = va_arg(extents, int64_t);
  va_end(extents);
  for (int i = rank; i--; step *= (uint64_t)x->extents[i]) x->steps[i] = (int64_t)step;
  tvm_pass(call, TVM_TENSOR)->p = x;
}

TVM_OFFERED int tvm_run(tvm_call *call, tvm_kernel *kernel) {
  int32_t count = call->count;
  call->count = 0;
  return kernel(NULL, call->arguments, count, &call->result);
}

/* Keep a loop's next value in whichever of two blocks does not hold its current one. */
TVM_OFFERED int tvm_carry(void **current, const void *next, size_t size, tvm_block *a,
                          tvm_block *b) {
  if (next == *current) return 0;
  TVM_TRY(!(*current = tvm_reserve(a->data == *current ? b : a, size)));
  memcpy(*current, next, size);
  return 0;
}

/* Copy a result to the corner of an array of `bounds`, and fill the rest with zeros. */
TVM_OFFERED void tvm_pad(char *to, const char *from, size_t item, int rank, const int64_t *shape,
                         const int64_t *bounds) {
  size_t row = item, padded = item;
  for (int i = 1; i < rank; i++) row *= (size_t)shape[i], padded *= (size_t)bounds[i];
  if (row == padded) memcpy(to, from, (size_t)*shape * row);
  for (size_t i = 0; row != padded && i < (size_t)*shape; i++)
    tvm_pad(to + i * padded, from + i * row, item, rank - 1, shape + 1, bounds + 1);
  memset(to + (size_t)*shape * padded, 0, (size_t)(*bounds - *shape) * padded);
}

/* A list of tensors, and the copies that it holds, last until the call ends. */
typedef struct {
  int64_t length, capacity;
  void **items; /* each is a tvm_item, or NULL if it has not been written */
} tvm_list;

typedef struct __attribute__((aligned(TVM_ALIGNMENT))) { /* the elements follow */
  int64_t shape[TVM_RANK];
} tvm_item;

/* Memory that starts with `head` bytes of zeros, and goes on with a copy of `data`. */
TVM_OFFERED void *tvm_keep(tvm_call *call, size_t head, const void *data, size_t size) {
  tvm_block *block = NULL;
  char *kept = (char *)tvm_take(&block, head + size);
  if (block) block->next = call->lists, call->lists = block;
  if (kept) memset(kept, 0, head);
  if (kept && size) memcpy(kept + head, data, size);
  return kept;
}

/* list[start:stop] = items */
TVM_OFFERED int tvm_splice(tvm_call *call, tvm_list *list, int64_t start, int64_t stop,
                           void *const *items, int64_t count) {
  int64_t length = list->length + count - (stop - start);
  void **old = list->items;
  TVM_REQUIRE(0 <= start && start <= stop && stop <= list->length, "a list has no such index");
  if (length > list->capacity) {
    TVM_TRY(!(list->items = (void **)tvm_keep(call, 2 * (size_t)length * sizeof *old, NULL, 0)));
    list->capacity = 2 * length;
    for (int64_t i = 0; i < list->length; i++) list->items[i] = old[i];
  }
  if (stop < list->length && length != list->length)
    memmove(list->items + start + count, old + stop, (size_t)(list->length - stop) * sizeof *old);
  for (int64_t i = 0; i < count; i++) list->items[start + i] = items[i];
  list->length = length;
  return 0;
}

TVM_OFFERED int64_t tvm_has_gap(const tvm_list *list) {
  for (int64_t i = 0; i < list->length; i++)
    if (!list->items[i]) return 1;
  return 0;
}
