// What CUDA C++ has built in, for a host compiler. It includes no header, which would take longer than the kernels.

#define __device__
#define __global__
#define __forceinline__ inline
#define __shared__ static

struct Index { unsigned x; };
extern "C" {
extern Index threadIdx, blockIdx;  // in threads.cpp
void __syncthreads();
double from_scipy(const char* name, double x);
}

// Threads take turns, so a plain update is atomic. These are the overloads that every device has.
static int atomicOr(int* at, int x) { int old = *at; *at |= x; return old; }
static double atomicAdd(double* at, double x) { double old = *at; *at += x; return old; }
static unsigned long long atomicAdd(unsigned long long* at, unsigned long long x) { auto old = *at; *at += x; return old; }
static double __longlong_as_double(long long bits) { double x; __builtin_memcpy(&x, &bits, 8); return x; }

#define ONE(name) \
    static inline float name(float x) { return __builtin_##name##f(x); } \
    static inline double name(double x) { return __builtin_##name(x); }
#define TWO(name) \
    static inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
    static inline double name(double x, double y) { return __builtin_##name(x, y); }
#define BY_SCIPY(f, name) static inline double f(double x) { return from_scipy(#name, x); }

namespace device {  // left open, so that these hide the C library's
ONE(fabs) ONE(sqrt) ONE(cbrt) ONE(floor) ONE(ceil) ONE(rint) ONE(trunc) ONE(exp) ONE(exp2) ONE(expm1) ONE(log) ONE(log2)
ONE(log10) ONE(log1p) ONE(sin) ONE(cos) ONE(tan) ONE(sinh) ONE(cosh) ONE(tanh) ONE(asin) ONE(acos) ONE(atan) ONE(asinh)
ONE(acosh) ONE(atanh) ONE(erf) ONE(erfc) ONE(tgamma) ONE(lgamma)
TWO(pow) TWO(hypot) TWO(atan2) TWO(fmod) TWO(copysign) TWO(fmax) TWO(fmin)
BY_SCIPY(erfinv, erfinv) BY_SCIPY(erfcx, erfcx) BY_SCIPY(normcdf, ndtr)
BY_SCIPY(cyl_bessel_i0, i0) BY_SCIPY(cyl_bessel_i1, i1)

static unsigned short pack_half(double x) {
    const unsigned short sign = __builtin_signbit(x) ? 0x8000 : 0;
    if (!(fabs(x) < 65520)) return sign | (x == x ? 0x7c00 : 0x7e00);
    const int exponent = fabs(x) < 0x1p-14 ? -14 : __builtin_ilogb(x);
    return sign | (((exponent + 14) << 10) + int(rint(__builtin_ldexp(fabs(x), 10 - exponent))));
}
static float unpack_half(unsigned short bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent ? __builtin_ldexp(1024 + fraction, exponent - 25) : fraction * 0x1p-24;
    if (exponent == 31) size = fraction ? __builtin_nanf("") : __builtin_inff();
    return bits & 0x8000 ? -size : size;
}
