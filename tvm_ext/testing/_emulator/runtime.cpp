// Runs the threads of a CUDA kernel as coroutines, a block at a time, and checks their accesses.
//
// A warp runs as far as it can before the next one starts, which gives a missing barrier the best
// chance to show. A fault ends the launch with a message.

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

// The compiler's own jumps cost a fraction of the C library's.
#if defined(__clang__) && !defined(__x86_64__)
using Place = jmp_buf;
#define SAVE _setjmp
#define JUMP _longjmp
#else
using Place = void* [5];
#define SAVE __builtin_setjmp
#define JUMP __builtin_longjmp
#endif

namespace {

constexpr unsigned WARP = 32, MAX_THREADS = 1024, MAX_SHARED_ARRAYS = 256, MAX_COPIES = 256;
constexpr size_t STACK = 640 << 10;  // a thread may have 512 KiB of local memory
constexpr size_t GUARD = 64 << 10;   // below each stack
constexpr size_t GAP = 4096;         // between shared arrays, so that no overrun lands in the next
constexpr int POISON = 0xFF;         // NaN as any float, and -1 as an integer

struct Index { unsigned x, y, z; };
struct Region { const char* name; uintptr_t start; size_t size; };
struct Copy { char* to; unsigned size, group; char bytes[16]; };
enum State { READY, AT_BARRIER, IN_WARP, ASKS_MASK, DONE };

struct Thread {
    Place start, resume;
    char* stack;
    Index index;
    unsigned lane;
    State state;
    bool has_begun;
    unsigned line, mask, source;  // where it waits, for which lanes, and whose value it wants
    uint64_t value, received;
    unsigned groups, copies;
};

Thread threads[MAX_THREADS], *now;
Copy copies[MAX_THREADS][MAX_COPIES];
Place launcher;
jmp_buf failure;
char message[512];

void (*kernel)(const void*);
const void* arguments;
const Region *arrays;
unsigned array_count, thread_count;
unsigned warp_turn, lane_turn;
bool backwards;
uint64_t accesses;
Index grid, block, block_index;

alignas(128) char shared[(256 << 10) + MAX_SHARED_ARRAYS * (GAP + 128)];
Region shared_arrays[MAX_SHARED_ARRAYS];
unsigned shared_count, dynamic_bytes;
size_t shared_used;
double factors[MAX_THREADS / WARP][2][1024];  // of each warp's matrix product

[[noreturn]] void fail(const char* format, ...) {
    int used = snprintf(message, sizeof message, "thread (%u, %u, %u) of block (%u, %u, %u) ",
                        now->index.x, now->index.y, now->index.z,
                        block_index.x, block_index.y, block_index.z);
    va_list rest;
    va_start(rest, format);
    vsnprintf(message + used, sizeof message - used, format, rest);
    va_end(rest);
    _longjmp(failure, 1);
}

inline bool holds(const Region& region, uintptr_t address, size_t size) {
    return address - region.start < region.size && size <= region.size - (address - region.start);
}

const Region* region_at(unsigned n) {
    return n < array_count ? arrays + n : shared_arrays + (n - array_count);
}

[[noreturn]] void fail_near(uintptr_t address, size_t size, const char* verb) {
    const Region* nearest = nullptr;
    uintptr_t least = -1;
    for (unsigned n = 0; n < array_count + shared_count; ++n) {
        const Region* region = region_at(n);
        uintptr_t end = region->start + region->size;
        uintptr_t far = address < region->start ? region->start - address
                                                : address > end ? address - end : 0;
        if (far < least) least = far, nearest = region;
    }
    if (!nearest) fail("%s out of bounds", verb);
    fail("%s out of bounds: %zu bytes at byte %td of %s, which has %zu", verb, size,
         (intptr_t)(address - nearest->start), nearest->name, nearest->size);
}

inline void check(const void* pointer, size_t size, const char* verb) {
    uintptr_t address = (uintptr_t)pointer;
    ++accesses;
    if (address - (uintptr_t)now->stack < STACK) return;
    for (unsigned n = address - (uintptr_t)shared < sizeof shared ? array_count : 0;; ++n) {
        if (n == array_count + shared_count) fail_near(address, size, verb);
        if (holds(*region_at(n), address, size)) return;
    }
}

inline void check_aligned(const void* pointer, size_t size, const char* verb) {
    if ((uintptr_t)pointer % size) fail("%s %zu bytes at a misaligned address", verb, size);
    check(pointer, size, verb);
}

// Let the lanes go on whose partners have all arrived, or ended. Returns whether there were any.
bool release(Thread* lanes, unsigned count) {
    unsigned alive = 0, waiting = 0, asking = 0, released = 0;
    for (unsigned n = 0; n < count; ++n) {
        alive |= unsigned(lanes[n].state != DONE) << n;
        waiting |= unsigned(lanes[n].state == IN_WARP) << n;
        asking |= unsigned(lanes[n].state == ASKS_MASK) << n;
    }
    for (unsigned n = 0; n < count; ++n) {
        Thread& lane = lanes[n];
        if (lane.state == ASKS_MASK) {
            lane.received = asking;
        } else if (lane.state == IN_WARP && !(lane.mask & alive & ~waiting)) {
            bool is_there = (lane.mask & waiting) >> lane.source & 1;
            lane.received = is_there ? lanes[lane.source].value : ~uint64_t(0);
        } else {
            continue;
        }
        released |= 1u << n;
    }
    for (unsigned n = 0; n < count; ++n) {
        if (released >> n & 1) {
            lanes[n].state = READY;
        } else if (!released && lanes[n].state == IN_WARP) {
            now = lanes + n;
            fail("waits for lanes of its warp that never come");
        }
    }
    return released;
}

template <class T> T in_order(T n, T count) { return backwards ? count - 1 - n : n; }

// Let the threads at a barrier go on. Returns whether there were any.
bool pass_barrier() {
    const Thread* first = nullptr;
    for (Thread* thread = threads; thread < threads + thread_count; ++thread) {
        if (thread->state != AT_BARRIER) continue;
        if (!first) first = thread;
        if (thread->line != first->line) now = thread, fail("waits at another barrier than the others");
        thread->state = READY;
    }
    return first;
}

// Go to the next thread that can run, or back to the launcher once the block is done.
[[noreturn]] __attribute__((noinline)) void run_next() {
    for (unsigned warps = (thread_count + WARP - 1) / WARP;; lane_turn = 0) {
        unsigned begin = in_order(warp_turn, warps) * WARP;
        unsigned count = thread_count - begin < WARP ? thread_count - begin : WARP;
        while (lane_turn < count) {
            now = threads + begin + in_order(lane_turn++, count);
            if (now->state != READY) continue;
            if (now->has_begun) JUMP(now->resume, 1);
            now->has_begun = true;
            JUMP(now->start, 1);
        }
        if (release(threads + begin, count) || ++warp_turn < warps) continue;
        warp_turn = 0;
        if (!pass_barrier()) JUMP(launcher, 1);
    }
}

[[noreturn]] __attribute__((noinline)) void back_to_launcher() { JUMP(launcher, 1); }

__attribute__((noinline)) void pause_as(State state) {
    now->state = state;
    if (!SAVE(now->resume)) run_next();
}

// The bottom of each stack. It is entered once, and jumped back to for every thread.
void base() {
    if (!SAVE(now->start)) back_to_launcher();
    kernel(arguments);
    now->state = DONE;
    run_next();
}

__attribute__((noinline)) void make_stack(Thread& thread) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    char* memory = (char*)mmap(nullptr, GUARD + STACK, PROT_READ | PROT_WRITE, flags, -1, 0);
    now = &thread;
    if (memory == MAP_FAILED) fail("has no memory for its stack");
    mprotect(memory, GUARD, PROT_NONE);
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = thread.stack = memory + GUARD;
    // Staggered, the stacks' tops do not all compete for one set of the cache.
    context.uc_stack.ss_size = STACK - (&thread - threads) % 64 * 192;
    context.uc_link = nullptr;
    makecontext(&context, base, 0);
    if (!SAVE(launcher)) setcontext(&context);
}

__attribute__((noinline)) void run_block() {
    for (unsigned n = 0; n < shared_count; ++n)
        memset((void*)shared_arrays[n].start, POISON, shared_arrays[n].size);
    for (unsigned n = 0; n < thread_count; ++n) {
        Thread& thread = threads[n];
        thread.state = READY, thread.has_begun = false, thread.groups = thread.copies = 0;
    }
    warp_turn = lane_turn = 0;
    if (!SAVE(launcher)) run_next();
}

void run_grid() {
    for (unsigned n = 0; n < thread_count; ++n) {
        threads[n].index = {n % block.x, n / block.x % block.y, n / block.x / block.y};
        threads[n].lane = n % WARP;
        if (!threads[n].stack) make_stack(threads[n]);
    }
    uint64_t count = uint64_t(grid.x) * grid.y * grid.z;
    for (uint64_t turn = 0; turn < count; ++turn) {
        uint64_t n = in_order(turn, count), row = n / grid.x;
        block_index = {unsigned(n % grid.x), unsigned(row % grid.y), unsigned(row / grid.y)};
        run_block();
    }
}

void on_bad_division(int) { fail("divides an integer by zero, or the least one by -1"); }

}  // namespace

extern "C" {

// Returns what went wrong, or null.
const char* emulated_launch(void (*entry)(const void*), const void* given, const Region* regions,
                            unsigned count, const unsigned* extents, int in_reverse,
                            uint64_t* total_accesses) {
    kernel = entry, arguments = given, arrays = regions, array_count = count;
    grid = {extents[0], extents[1], extents[2]}, block = {extents[3], extents[4], extents[5]};
    dynamic_bytes = extents[6], thread_count = block.x * block.y * block.z;
    backwards = in_reverse, shared_count = shared_used = accesses = message[0] = 0;
    struct sigaction ours = {}, theirs;
    ours.sa_handler = on_bad_division, ours.sa_flags = SA_NODEFER;
    sigaction(SIGFPE, &ours, &theirs);
    if (!_setjmp(failure)) run_grid();
    sigaction(SIGFPE, &theirs, nullptr);
    *total_accesses += accesses;
    return message[0] ? message : nullptr;
}

void emulated_fail(const char* cause) { fail("stops: %s", cause); }
Index emulated_thread() { return now->index; }
Index emulated_block() { return block_index; }
Index emulated_block_extents() { return block; }
Index emulated_grid_extents() { return grid; }
unsigned emulated_lane() { return now->lane; }
void emulated_barrier(unsigned line) { now->line = line, pause_as(AT_BARRIER); }
unsigned emulated_active_lanes() { return pause_as(ASKS_MASK), now->received; }

uint64_t emulated_exchange(unsigned mask, uint64_t value, unsigned source) {
    if (!(mask >> now->lane & 1)) fail("is not in the mask of its own shuffle");
    now->mask = mask, now->value = value, now->source = source;
    return pause_as(IN_WARP), now->received;
}

void* emulated_shared(const char* name, size_t size, size_t alignment) {
    for (unsigned n = 0; n < shared_count; ++n)
        if (shared_arrays[n].name == name) return (void*)shared_arrays[n].start;
    // It is no better aligned than it asks to be.
    size_t start = (shared_used + GAP) / 128 * 128 + alignment % 128;
    if (shared_count == MAX_SHARED_ARRAYS || (shared_used = start + size) > sizeof shared)
        fail("has too much shared memory");
    shared_arrays[shared_count++] = {name, (uintptr_t)(shared + start), size};
    return memset(shared + start, POISON, size);
}

void* emulated_dynamic_shared() { return emulated_shared("dynamic shared memory", dynamic_bytes, 64); }
size_t emulated_shared_offset(const void* address) { return (const char*)address - shared; }

// An asynchronous copy. Until its wait, the place that it goes to holds poison.
void emulated_copy(unsigned offset, const void* from, unsigned size, unsigned given) {
    if (now->copies == MAX_COPIES) fail("has more than %u copies under way", MAX_COPIES);
    if (given && (uintptr_t)from % size) fail("copies %u bytes from a misaligned address", size);
    if (given) check(from, given, "reads");
    check_aligned(shared + offset, size, "writes");
    Copy& copy = copies[now - threads][now->copies++] = {shared + offset, size, now->groups, {}};
    memcpy(copy.bytes, from, given);
    memset(copy.to, POISON, size);
}

void emulated_commit() { ++now->groups; }

void emulated_wait(unsigned pending) {
    Copy* own = copies[now - threads];
    unsigned landed = 0;
    for (; landed < now->copies && own[landed].group + pending < now->groups; ++landed)
        memcpy(own[landed].to, own[landed].bytes, own[landed].size);
    memmove(own, own + landed, (now->copies -= landed) * sizeof(Copy));
}

// Add a warp's product to `sums`. Each lane has a run of each matrix, in row-major order.
void emulated_product(const double* a, const double* b, double* sums, int m, int n, int k) {
    auto& [left, right] = factors[(now - threads) / WARP];
    unsigned lane = emulated_lane(), of_a = m * k / WARP, of_b = k * n / WARP, own = m * n / WARP;
    memcpy(left + lane * of_a, a, of_a * sizeof *a);
    memcpy(right + lane * of_b, b, of_b * sizeof *b);
    emulated_exchange(~0u, 0, 0);
    for (unsigned i = 0, at = lane * own; i < own; ++i, ++at)
        for (int step = 0; step < k; ++step)
            sums[i] += left[at / n * k + step] * right[step * n + at % n];
    emulated_exchange(~0u, 0, 0);
}

void emulated_vector(const void* address, size_t size, size_t alignment, int is_store) {
    const char* verb = is_store ? "writes" : "reads";
    if ((uintptr_t)address % alignment) fail("%s %zu bytes at a misaligned address", verb, size);
    check(address, size, verb);
}

// What the compiler's instrumentation calls.
#define HOOKS(size) \
    void __tsan_read##size(void* at) { check_aligned(at, size, "reads"); } \
    void __tsan_write##size(void* at) { check_aligned(at, size, "writes"); } \
    void __tsan_unaligned_read##size(void* at) { check(at, size, "reads"); } \
    void __tsan_unaligned_write##size(void* at) { check(at, size, "writes"); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(void* at, size_t size) { check(at, size, "reads"); }
void __tsan_write_range(void* at, size_t size) { check(at, size, "writes"); }
void* __tsan_memset(void* to, int byte, size_t size) { return memset(to, byte, size); }
void* __tsan_memcpy(void* to, const void* from, size_t size) {
    return check(from, size, "reads"), check(to, size, "writes"), memcpy(to, from, size);
}
void __tsan_init() {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit() {}
void __ubsan_handle_out_of_bounds(void*, intptr_t index) {
    fail("uses a local array out of bounds, at index %td", index);
}

}
