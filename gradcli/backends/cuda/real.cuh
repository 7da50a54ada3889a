// What kernels call for real numbers and integers. It includes nothing, so NVRTC needs no toolkit headers.
// The report bits and MOST_THREADS are defined before it, by module.py.

#define INLINE static __device__ __forceinline__
#define INF __longlong_as_double(0x7ff0000000000000LL)
#define NOT_A_NUMBER __longlong_as_double(0x7ff8000000000000LL)

typedef bool b1;
typedef signed char i1;
typedef short i2;
typedef int i4;
typedef long long i8;
typedef unsigned char u1;
typedef unsigned short u2;
typedef unsigned int u4;
typedef unsigned long long u8;
typedef float f2;  // as in NumPy, a float16 is worked on as a float and rounded after each operation; memory holds a u2
typedef float f4;
typedef double f8;

#ifdef __CUDACC_RTC__
INLINE u2 pack_half(f4 x) { u2 bits; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); return bits; }
INLINE u2 pack_half(f8 x) { u2 bits; asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(x)); return bits; }
INLINE f4 unpack_half(u2 bits) { f4 x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits)); return x; }
#endif
template <class T> INLINE f2 round_half(T x) { return unpack_half(pack_half(x)); }

template <class T> INLINE bool is_finite(T) { return true; }
INLINE bool is_finite(f4 x) { return fabs(x) < f4(INF); }
INLINE bool is_finite(f8 x) { return fabs(x) < INF; }
template <class T> INLINE bool is_nan(T x) { return !(x == x); }
template <class T> INLINE bool is_inf(T x) { return !is_finite(x) && !is_nan(x); }

// A GPU has no floating-point flags. These are the bits that a processor's would give, for a result that is not finite.
template <class T, class... Operand> INLINE int arose(T result, bool at_pole, Operand... operands) {
    if (is_nan(result)) return (is_nan(operands) || ...) ? 0 : MET_NONFINITE;
    if (!(is_finite(operands) && ...)) return 0;
    return at_pole ? MET_NONFINITE : ALARM;
}

INLINE void announce(int* report, int flags) {
    if (flags && (flags & ~*report)) atomicOr(report, flags);
}

// Each of LANES threads, STRIDE apart, gets all their values combined, in an order that never varies.
// Every thread of the block must call it.
INLINE void* shared_cells() {
    __shared__ f8 cells[2 * MOST_THREADS];
    return cells;
}
template <int LANES, int STRIDE, class T, class Combine> INLINE T across(T value, int lane, Combine combine) {
    T* own = (T*)shared_cells() + threadIdx.x;
    *own = value;
    __syncthreads();
    for (int half = LANES / 2; half; half /= 2) {
        if (lane < half) *own = combine(*own, own[half * STRIDE]);
        __syncthreads();
    }
    value = own[-lane * STRIDE];
    __syncthreads();
    return value;
}

INLINE i8 clamped(i8 i, i8 size) { return i < 0 ? 0 : i < size ? i : size - 1; }
INLINE i8 position(int& flags, i8 i, i8 size, bool negative) {
    if (negative && i < 0) i += size;
    if (u8(i) >= u8(size)) flags |= ASK_HOST;
    return clamped(i, size);
}

template <class T> INLINE T larger(T a, T b) { return a >= b || is_nan(a) ? a : b; }
template <class T> INLINE T smaller(T a, T b) { return a <= b || is_nan(a) ? a : b; }
template <class T> INLINE T sign_of(T x) { return is_nan(x) ? x : T((x > 0) - (x < 0)); }

template <class T> INLINE T floor_mod(T a, T b) {
    const T rest = fmod(a, b);
    return rest == 0 ? copysign(T(0), b) : (rest < 0) != (b < 0) ? rest + b : rest;
}
template <class T> INLINE T floor_quotient(T a, T b) {
    if (b == 0) return a / b;
    const T rest = fmod(a, b);
    const T nearly = (a - rest) / b - T(rest != 0 && (rest < 0) != (b < 0));
    return nearly == 0 ? copysign(T(0), a / b) : floor(nearly) + T(nearly - floor(nearly) > T(0.5));
}

INLINE f8 log_ndtr(f8 x) {
    const f8 t = x * 0.70710678118654752440;
    return x < -1 ? log(erfcx(-t) / 2) - t * t : log1p(-erfc(t) / 2);
}

// An integer result, with the alarm if it is far from the same work done in floats.
template <class T> INLINE T wrapped(int& flags, u8 bits, f8 estimate) {
    if (!(fabs(estimate - f8(T(bits))) < f8(u8(1) << (8 * sizeof(T) - 2)))) flags |= ALARM;
    return T(bits);
}

// Where an integer operation is an error, or has a result that only the processor defines, the host decides.
template <class T> INLINE T truncated(int& flags, f8 x, f8 below, f8 above) {
    if (x > below && x < above) return T(x);
    flags |= ASK_HOST;
    return 0;
}
template <class T> INLINE T whole_power(int& flags, T base, T exponent) {
    if (exponent < 0) flags |= ASK_HOST;
    u8 result = 1, square = u8(base);
    for (u8 left = u8(exponent); left; left >>= 1, square *= square)
        if (left & 1) result *= square;
    return wrapped<T>(flags, result, pow(f8(base), f8(exponent)));
}
template <class T> INLINE T whole_quotient(int& flags, T a, T b) {
    if (b == 0) { flags |= ASK_HOST; return 0; }
    if (b < 0 && b == T(-1)) return wrapped<T>(flags, 0 - u8(a), -f8(a));
    return T(a / b - (a % b != 0 && (a < 0) != (b < 0)));
}
template <class T> INLINE T whole_mod(int& flags, T a, T b) {
    if (b == 0) flags |= ASK_HOST;
    if (b == 0 || (b < 0 && b == T(-1))) return 0;
    const T rest = T(a % b);
    return rest != 0 && (rest < 0) != (b < 0) ? T(rest + b) : rest;
}

INLINE void add_at(int& flags, f8* total, f8 x) {
    const f8 before = atomicAdd(total, x);
    if (!is_finite(before + x)) flags |= arose(before + x, false, before, x);
}
template <class T> INLINE void add_at(int& flags, T* total, T x) {
    static_assert(sizeof(T) == 8, "scatters are widened first");
    const u8 before = atomicAdd((u8*)total, u8(x));
    wrapped<T>(flags, before + u8(x), f8(T(before)) + f8(x));
}
