// Complex numbers. The functions work in double precision and serve finite arguments and results; for any other,
// `finite_or_host` leaves the special cases to the host. The inverse functions are Kahan's (Branch Cuts for Complex
// Elementary Functions, 1987), so the sign of a zero picks the side of a cut.

template <class R> struct Complex {
    R re, im;
    Complex() = default;
    __device__ Complex(R re, R im = 0) : re(re), im(im) {}
    template <class Other> __device__ explicit Complex(Complex<Other> z) : re(R(z.re)), im(R(z.im)) {}
};
typedef Complex<f4> c8;
typedef Complex<f8> c16;

#define ON_COMPLEX template <class R> INLINE
ON_COMPLEX Complex<R> operator+(Complex<R> a, Complex<R> b) { return {a.re + b.re, a.im + b.im}; }
ON_COMPLEX Complex<R> operator-(Complex<R> a, Complex<R> b) { return {a.re - b.re, a.im - b.im}; }
ON_COMPLEX Complex<R> operator-(Complex<R> z) { return {-z.re, -z.im}; }
ON_COMPLEX Complex<R> operator*(Complex<R> a, Complex<R> b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
ON_COMPLEX bool operator==(Complex<R> a, Complex<R> b) { return a.re == b.re && a.im == b.im; }
ON_COMPLEX bool is_finite(Complex<R> z) { return is_finite(z.re) && is_finite(z.im); }
ON_COMPLEX bool is_inf(Complex<R> z) { return is_inf(z.re) || is_inf(z.im); }

// Smith's division, which squares nothing.
ON_COMPLEX Complex<R> divide(int& flags, Complex<R> a, Complex<R> b) {
    if (b.re == 0 && b.im == 0) return {a.re / fabs(b.re), a.im / fabs(b.im)};
    if (!(fabs(b.re) >= fabs(b.im))) a = {a.im, -a.re}, b = {b.im, -b.re};
    const R ratio = b.im / b.re, size = b.re + b.im * ratio, scale = 1 / size;
    if (!is_finite(size) && is_finite(b)) flags |= ALARM;
    return {(a.re + a.im * ratio) * scale, (a.im - a.re * ratio) * scale};
}

INLINE void add_at(int& flags, c16* total, c16 z) {
    add_at(flags, &total->re, z.re);
    add_at(flags, &total->im, z.im);
}

template <class... Operand> INLINE c16 finite_or_host(int& flags, c16 result, Operand... operands) {
    if (!(is_finite(result) && ... && is_finite(operands))) flags |= ASK_HOST;
    return result;
}

INLINE c16 turned(c16 z) { return {-z.im, z.re}; }
INLINE c16 turned_back(c16 z) { return {z.im, -z.re}; }
INLINE c16 scaled(c16 z, f8 factor) { return {z.re * factor, z.im * factor}; }
INLINE c16 polar(f8 size, f8 angle) { return {size * cos(angle), size * sin(angle)}; }

INLINE c16 complex_sign(c16 z) {
    const f8 size = hypot(z.re, z.im);
    return size == 0 ? c16(0) : is_finite(size) ? c16(z.re / size, z.im / size) : c16(NOT_A_NUMBER);
}
INLINE c16 complex_lorentzian(c16 z) {
    int overflowed = 0;  // the result underflows there anyway
    return divide(overflowed, c16(1), c16(1) + z * z);
}
INLINE c16 complex_sqrt(c16 z) {
    if (z.re == 0 && z.im == 0) return {0, z.im};
    const f8 root = sqrt((fabs(z.re) + hypot(z.re, z.im)) / 2);
    return z.re >= 0 ? c16(root, z.im / (2 * root)) : c16(fabs(z.im) / (2 * root), copysign(root, z.im));
}

INLINE c16 complex_exp(c16 z) { return polar(exp(z.re), z.im); }
INLINE c16 complex_exp2(c16 z) { return polar(exp2(z.re), z.im * 0.69314718055994530942); }
INLINE c16 complex_expm1(c16 z) {
    const f8 half = sin(z.im / 2);
    return {expm1(z.re) * cos(z.im) - 2 * half * half, exp(z.re) * sin(z.im)};
}
INLINE c16 complex_log(c16 z) {
    const f8 most = fmax(fabs(z.re), fabs(z.im)), least = fmin(fabs(z.re), fabs(z.im)), size = hypot(z.re, z.im);
    const bool near_one = size > 0.75 && size < 1.5;
    return {near_one ? log1p((most - 1) * (most + 1) + least * least) / 2 : log(size), atan2(z.im, z.re)};
}
INLINE c16 complex_log2(c16 z) { return scaled(complex_log(z), 1.44269504088896340736); }
INLINE c16 complex_log10(c16 z) { return scaled(complex_log(z), 0.43429448190325182765); }
INLINE c16 complex_log1p(c16 z) {
    if (fabs(z.re) + fabs(z.im) > 0.5) return complex_log(c16(1 + z.re, z.im));
    return {log1p(z.re * (2 + z.re) + z.im * z.im) / 2, atan2(z.im, 1 + z.re)};
}
INLINE c16 complex_pow(c16 base, c16 exponent) {
    if (exponent == c16(0)) return c16(1);
    if (base == c16(0)) return c16(exponent.re > 0 ? 0 : NOT_A_NUMBER);
    if (exponent.im != 0 || exponent.re != rint(exponent.re) || !(fabs(exponent.re) < 100))
        return complex_exp(exponent * complex_log(base));
    c16 result(1);
    for (int left = int(fabs(exponent.re)); left; left >>= 1, base = base * base)
        if (left & 1) result = result * base;
    int overflowed = !is_finite(result);
    if (exponent.re < 0) result = divide(overflowed, c16(1), result);
    return overflowed ? c16(NOT_A_NUMBER) : result;
}

INLINE c16 complex_sinh(c16 z) { return {sinh(z.re) * cos(z.im), cosh(z.re) * sin(z.im)}; }
INLINE c16 complex_cosh(c16 z) { return {cosh(z.re) * cos(z.im), sinh(z.re) * sin(z.im)}; }
INLINE c16 complex_tanh(c16 z) {
    if (fabs(z.re) > 22) return {copysign(1.0, z.re), 4 * sin(z.im) * cos(z.im) * exp(-2 * fabs(z.re))};
    const f8 slope = tan(z.im), secant = 1 + slope * slope, s = sinh(z.re), below = 1 + secant * s * s;
    return {secant * cosh(z.re) * s / below, slope / below};
}
INLINE c16 complex_sin(c16 z) { return turned_back(complex_sinh(turned(z))); }
INLINE c16 complex_cos(c16 z) { return complex_cosh(turned(z)); }
INLINE c16 complex_tan(c16 z) { return turned_back(complex_tanh(turned(z))); }

INLINE c16 complex_arcsin(c16 z) {
    const c16 a = complex_sqrt(c16(1 - z.re, -z.im)), b = complex_sqrt(c16(1 + z.re, z.im));
    return {atan2(z.re, a.re * b.re - a.im * b.im), asinh(a.re * b.im - a.im * b.re)};
}
INLINE c16 complex_arccos(c16 z) {
    const c16 a = complex_sqrt(c16(1 - z.re, -z.im)), b = complex_sqrt(c16(1 + z.re, z.im));
    return {2 * atan2(a.re, b.re), asinh(b.re * a.im - b.im * a.re)};
}
INLINE c16 complex_arccosh(c16 z) {
    const c16 a = complex_sqrt(c16(z.re - 1, z.im)), b = complex_sqrt(c16(z.re + 1, z.im));
    return {asinh(a.re * b.re + a.im * b.im), 2 * atan2(a.im, b.re)};
}
INLINE c16 complex_arctanh(c16 z) {
    const f8 x = fabs(z.re), y = z.im, distance = (1 - x) * (1 - x) + y * y;
    if (!is_finite(distance)) return c16(NOT_A_NUMBER);
    return {copysign(log1p(4 * x / distance) / 4, z.re), atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2};
}
INLINE c16 complex_arcsinh(c16 z) { return turned_back(complex_arcsin(turned(z))); }
INLINE c16 complex_arctan(c16 z) { return turned_back(complex_arctanh(turned(z))); }
