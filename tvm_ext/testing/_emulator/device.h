// What TVM's CUDA source takes from CUDA, as its programming guide describes it, on runtime.cpp.
// It includes no other header, since each would take longer to compile than the kernels do.

#define __CUDA_ARCH__ 800
#define __CUDACC_VER_MAJOR__ 13
#define __CUDACC_VER_MINOR__ 0
#define __global__ __attribute__((visibility("hidden")))
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) alignas(bytes)
#define UNCHECKED __attribute__((no_sanitize("thread")))
#define CUDART_INF_F __builtin_inff()
#define CUDART_NAN_F __builtin_nanf("")
#define CUDART_INF __builtin_inf()
#define CUDART_NAN __builtin_nan("")
#define NULL __null

using size_t = __SIZE_TYPE__;
using int8_t = __INT8_TYPE__;
using int16_t = __INT16_TYPE__;
using int32_t = __INT32_TYPE__;
using int64_t = __INT64_TYPE__;
using uint8_t = __UINT8_TYPE__;
using uint16_t = __UINT16_TYPE__;
using uint32_t = __UINT32_TYPE__;
using uint64_t = __UINT64_TYPE__;

struct dim3 { unsigned x, y, z; };

extern "C" {
__attribute__((const)) dim3 emulated_thread(), emulated_block();
__attribute__((const)) dim3 emulated_block_extents(), emulated_grid_extents();
unsigned emulated_lane(), emulated_active_lanes();
uint64_t emulated_exchange(unsigned mask, uint64_t value, unsigned source);
void emulated_barrier(unsigned line), emulated_fail(const char* cause);
void *emulated_shared(const char* name, size_t size, size_t alignment), *emulated_dynamic_shared();
size_t emulated_shared_offset(const void* address);
void emulated_copy(unsigned offset, const void* from, unsigned size, unsigned given);
void emulated_commit(), emulated_wait(unsigned pending);
void emulated_product(const double* a, const double* b, double* sums, int m, int n, int k);
void emulated_vector(const void* address, size_t size, size_t alignment, int is_store);
}

#define threadIdx emulated_thread()
#define blockIdx emulated_block()
#define blockDim emulated_block_extents()
#define gridDim emulated_grid_extents()
#define __syncthreads() emulated_barrier(__LINE__)
#define __activemask emulated_active_lanes
#define __cvta_generic_to_shared emulated_shared_offset

// Functions

#define OF_ONE(name) extern "C" __attribute__((const)) float name##f(float); \
    extern "C" __attribute__((const)) double name(double);
#define OF_TWO(name) extern "C" __attribute__((const)) float name##f(float, float); \
    extern "C" __attribute__((const)) double name(double, double);
OF_ONE(exp) OF_ONE(exp2) OF_ONE(exp10) OF_ONE(expm1) OF_ONE(log) OF_ONE(log2) OF_ONE(log10)
OF_ONE(log1p) OF_ONE(sqrt) OF_ONE(cbrt) OF_ONE(erf) OF_ONE(erfc) OF_ONE(sin) OF_ONE(cos) OF_ONE(tan)
OF_ONE(asin) OF_ONE(acos) OF_ONE(atan) OF_ONE(sinh) OF_ONE(cosh) OF_ONE(tanh) OF_ONE(asinh)
OF_ONE(acosh) OF_ONE(atanh) OF_ONE(fabs) OF_ONE(floor) OF_ONE(ceil) OF_ONE(trunc) OF_ONE(round)
OF_ONE(nearbyint) OF_ONE(rint) OF_ONE(lgamma) OF_ONE(tgamma)
OF_TWO(pow) OF_TWO(fmod) OF_TWO(atan2) OF_TWO(hypot) OF_TWO(copysign) OF_TWO(nextafter)
OF_TWO(fmax) OF_TWO(fmin)
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(uint64_t x) { return __builtin_popcountll(x); }
inline int __clz(unsigned x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(uint64_t x) { return x ? __builtin_clzll(x) : 64; }

// As CUDA's, these drop a NaN.
template <class A, class B> auto min(A a, B b) -> decltype(a + b) { return a < b || b != b ? a : b; }
template <class A, class B> auto max(A a, B b) -> decltype(a + b) { return a > b || b != b ? a : b; }

template <class T, class U> T atomicExch(T* at, U value) { T old = *at; return *at = value, old; }
template <class T, class U> T atomicAdd(T* at, U value) { return atomicExch(at, *at + value); }

// Warps

// A lane whose source is outside its run of `width` lanes keeps its own value.
#define SHUFFLE(name, source) \
    template <class T> UNCHECKED T name(unsigned mask, T value, unsigned n, unsigned width = 32) { \
        unsigned lane = emulated_lane(), from = source; \
        uint64_t bits = 0; \
        __builtin_memcpy(&bits, &value, sizeof value); \
        bits = emulated_exchange(mask, bits, (from ^ lane) < width ? from : lane); \
        __builtin_memcpy(&value, &bits, sizeof value); \
        return value; \
    }
SHUFFLE(__shfl_sync, lane & -width | n & width - 1)
SHUFFLE(__shfl_up_sync, lane - n)
SHUFFLE(__shfl_down_sync, lane + n)
SHUFFLE(__shfl_xor_sync, lane ^ n)
inline void __syncwarp(unsigned mask = ~0u) { emulated_exchange(mask, 0, 0); }

// Vectors. Each move of one is a single access, which must be aligned.

template <class T, int LANES> struct Lanes;
template <class T> struct alignas(2 * sizeof(T)) Lanes<T, 2> { T x, y; };
template <class T> struct Lanes<T, 3> { T x, y, z; };
template <class T> struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) Lanes<T, 4> { T x, y, z, w; };

template <class T, int LANES> struct Vector : Lanes<T, LANES> {
    Vector() = default;
    Vector(Lanes<T, LANES> lanes) : Lanes<T, LANES>(lanes) {}
    Vector(T x, T y) : Lanes<T, LANES>{x, y} {}
    Vector(const Vector& from) { *this = from; }
    UNCHECKED Vector& operator=(const Vector& from) {
        emulated_vector(&from, sizeof from, alignof(Vector), false);
        emulated_vector(this, sizeof from, alignof(Vector), true);
        __builtin_memcpy((void*)this, &from, sizeof from);
        return *this;
    }
};

#define VECTOR(name, T, lanes) using name##lanes = Vector<T, lanes>; \
    template <class... U> Vector<T, lanes + 0 * sizeof...(U)> make_##name##lanes(U... x) { \
        return Lanes<T, lanes + 0 * sizeof...(U)>{(T)x...}; \
    }
#define VECTORS(name, T) VECTOR(name, T, 2) VECTOR(name, T, 3) VECTOR(name, T, 4)
VECTORS(char, signed char) VECTORS(uchar, unsigned char) VECTORS(short, short)
VECTORS(ushort, unsigned short) VECTORS(int, int) VECTORS(uint, unsigned)
VECTORS(longlong, long long) VECTORS(ulonglong, unsigned long long)
VECTORS(float, float) VECTORS(double, double)

// Floats of 16 bits, with `FRACTION` bits after the point.

template <int FRACTION> struct Narrow {
    static constexpr int BIAS = (1 << (14 - FRACTION)) - 1, INFINITE = (2 * BIAS + 1) << FRACTION;
    uint16_t bits;

    Narrow() = default;
    template <class T> UNCHECKED Narrow(T value) : bits(rounded((double)value)) {}
    operator float() const { return exact(bits); }

    UNCHECKED static uint16_t rounded(double value) {
        int sign = __builtin_signbit(value) ? 0x8000 : 0, exponent;
        if (value != value) return 0x7FFF;
        if (value == 0 || __builtin_isinf(value)) return sign | (value ? INFINITE : 0);
        __builtin_frexp(value, &exponent);
        int biased = max(exponent - 1 + BIAS, 1);
        int units = __builtin_rint(__builtin_ldexp(fabs(value), FRACTION + BIAS - biased));
        return sign | min(((biased - 1) << FRACTION) + units, +INFINITE);
    }

    static float exact(uint16_t bits) {
        int size = bits & 0x7FFF, biased = max(size >> FRACTION, 1);
        int units = size - ((biased - 1) << FRACTION);
        float value = size < INFINITE ? __builtin_ldexpf(units, biased - BIAS - FRACTION)
                                      : size == INFINITE ? CUDART_INF_F : CUDART_NAN_F;
        return bits >> 15 ? -value : value;
    }

#define ROUNDED(op) friend Narrow operator op(Narrow a, Narrow b) { return float(a) op float(b); }
    ROUNDED(+) ROUNDED(-) ROUNDED(*) ROUNDED(/)
};

using half = Narrow<10>;
using __half = half;
using nv_bfloat16 = Narrow<7>;
using __nv_bfloat16 = nv_bfloat16;
VECTOR(half, half, 2)
using __half2 = half2;
using nv_bfloat162 = Vector<nv_bfloat16, 2>;
#define __half2float float
#define __bfloat162float float
#define __float2half half
#define __float2half_rn half
#define __float2bfloat16 nv_bfloat16
#define __float2bfloat16_rn nv_bfloat16
template <class T> bool __hgt(T a, T b) { return float(a) > float(b); }
template <class T> bool __hlt(T a, T b) { return float(a) < float(b); }

// These alone are CUDA's, so a call of any other fails here as it does in nvcc.
#define IN_16_BITS(name, wide) template <int N> Narrow<N> name(Narrow<N> x) { return wide(x); }
IN_16_BITS(hexp, expf) IN_16_BITS(hexp2, exp2f) IN_16_BITS(hexp10, exp10f) IN_16_BITS(hlog, logf)
IN_16_BITS(hlog2, log2f) IN_16_BITS(hlog10, log10f) IN_16_BITS(hsin, sinf) IN_16_BITS(hcos, cosf)
IN_16_BITS(hsqrt, sqrtf) IN_16_BITS(hrsqrt, rsqrtf) IN_16_BITS(htanh, tanhf)
IN_16_BITS(hfloor, floorf) IN_16_BITS(hceil, ceilf) IN_16_BITS(htrunc, truncf)
IN_16_BITS(hrint, rintf) IN_16_BITS(__habs, fabsf)

// Tensor cores. Each lane of a warp holds a run of a matrix, in row-major order.

namespace nvcuda::wmma {

struct matrix_a { static constexpr int SIDE = 0; };
struct matrix_b { static constexpr int SIDE = 1; };
struct accumulator { static constexpr int SIDE = 2; };
enum layout_t { mem_row_major, mem_col_major };
struct row_major { static constexpr layout_t ORDER = mem_row_major; };
struct col_major { static constexpr layout_t ORDER = mem_col_major; };

template <class Use, int M, int N, int K, class T, class Layout = row_major> struct fragment {
    static constexpr int COLUMNS = Use::SIDE == 0 ? K : N;
    static constexpr int num_elements = (Use::SIDE == 1 ? K : M) * COLUMNS / 32;
    static constexpr layout_t ORDER = Layout::ORDER;
    T x[num_elements];
};

template <class F, class T> void fill_fragment(F& matrix, T value) {
    for (auto& element : matrix.x) element = value;
}

template <class F, class T, class Move>
void each_element(F& matrix, T* memory, unsigned stride, layout_t order, Move move) {
    if ((size_t)memory % 32 || stride * sizeof(T) % 16)
        emulated_fail("a matrix's address or stride is misaligned for WMMA");
    __syncwarp();
    for (int i = 0, at = emulated_lane() * F::num_elements; i < F::num_elements; ++i, ++at) {
        int row = at / F::COLUMNS, column = at % F::COLUMNS;
        move(matrix.x[i], memory[order == mem_row_major ? row * stride + column : column * stride + row]);
    }
    __syncwarp();
}

template <class F, class T>
void load_matrix_sync(F& matrix, const T* memory, unsigned stride, layout_t order = F::ORDER) {
    each_element(matrix, memory, stride, order, [](auto& own, auto& there) { own = there; });
}

template <class F, class T> void store_matrix_sync(T* memory, F& matrix, unsigned stride, layout_t order) {
    each_element(matrix, memory, stride, order, [](auto& own, auto& there) { there = own; });
}

template <int M, int N, int K, class T, class A, class B, class C>
void mma_sync(fragment<accumulator, M, N, K, T>& result, const A& a, const B& b, const C& c) {
    double left[A::num_elements], right[B::num_elements], sums[C::num_elements];
    for (int i = 0; i < A::num_elements; ++i) left[i] = a.x[i];
    for (int i = 0; i < B::num_elements; ++i) right[i] = b.x[i];
    for (int i = 0; i < C::num_elements; ++i) sums[i] = c.x[i];
    emulated_product(left, right, sums, M, N, K);
    for (int i = 0; i < C::num_elements; ++i) result.x[i] = sums[i];
}

}  // namespace nvcuda::wmma
