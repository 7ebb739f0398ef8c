// A SIMD vector of eight doubles. Each lane holds one subject or one missing-data pattern.
//
// The width is the same for every instruction set (one AVX-512 register, two of AVX2, four of SSE2 or NEON),
// so the data layout and the order of summation do not depend on the instruction set.
#pragma once

#include <cstdint>

#define GM_ALWAYS_INLINE __attribute__((always_inline))
#define GM_INLINE inline GM_ALWAYS_INLINE
#define GM_NOINLINE __attribute__((noinline))

namespace gm {

inline constexpr int kLaneCount = 8;
#if defined(__AVX512F__)
inline constexpr int kRegisterWidth = 8;
#elif defined(__AVX__)
inline constexpr int kRegisterWidth = 4;
#else
inline constexpr int kRegisterWidth = 2;
#endif
inline constexpr int kRegisterCount = kLaneCount / kRegisterWidth;

typedef double Register __attribute__((vector_size(8 * kRegisterWidth)));
typedef std::uint64_t RegisterBits __attribute__((vector_size(8 * kRegisterWidth)));

#define GM_FOR_EACH_REGISTER _Pragma("GCC unroll 4") for (int i = 0; i < kRegisterCount; ++i)

struct alignas(64) Lanes {
  Register registers[kRegisterCount];

  Lanes() = default;
  GM_INLINE Lanes(double x) { GM_FOR_EACH_REGISTER registers[i] = x - Register{}; }
  GM_INLINE Lanes(const Lanes& x) { GM_FOR_EACH_REGISTER registers[i] = x.registers[i]; }
  GM_INLINE Lanes& operator=(const Lanes& x) {
    GM_FOR_EACH_REGISTER registers[i] = x.registers[i];
    return *this;
  }
  GM_INLINE double& operator[](int lane) { return reinterpret_cast<double*>(registers)[lane]; }
  GM_INLINE double operator[](int lane) const { return reinterpret_cast<const double*>(registers)[lane]; }
};

#define GM_LANEWISE(expression)                         \
  Lanes out;                                            \
  GM_FOR_EACH_REGISTER out.registers[i] = (expression); \
  return out

GM_INLINE Lanes operator+(const Lanes& a, const Lanes& b) { GM_LANEWISE(a.registers[i] + b.registers[i]); }
GM_INLINE Lanes operator-(const Lanes& a, const Lanes& b) { GM_LANEWISE(a.registers[i] - b.registers[i]); }
GM_INLINE Lanes operator*(const Lanes& a, const Lanes& b) { GM_LANEWISE(a.registers[i] * b.registers[i]); }
GM_INLINE Lanes operator/(const Lanes& a, const Lanes& b) { GM_LANEWISE(a.registers[i] / b.registers[i]); }
GM_INLINE Lanes operator-(const Lanes& a) { GM_LANEWISE(-a.registers[i]); }
GM_INLINE void operator+=(Lanes& a, const Lanes& b) { a = a + b; }
GM_INLINE void operator-=(Lanes& a, const Lanes& b) { a = a - b; }
GM_INLINE void operator*=(Lanes& a, const Lanes& b) { a = a * b; }

GM_INLINE Lanes max(const Lanes& a, const Lanes& b) {
  GM_LANEWISE(a.registers[i] > b.registers[i] ? a.registers[i] : b.registers[i]);
}
GM_INLINE Lanes min(const Lanes& a, const Lanes& b) {
  GM_LANEWISE(a.registers[i] < b.registers[i] ? a.registers[i] : b.registers[i]);
}

GM_INLINE double sum(const Lanes& a) {
  return ((a[0] + a[4]) + (a[2] + a[6])) + ((a[1] + a[5]) + (a[3] + a[7]));
}

GM_INLINE Lanes sqrt(const Lanes& a) {
  Lanes out;
  for (int lane = 0; lane < kLaneCount; ++lane) out[lane] = __builtin_sqrt(a[lane]);
  return out;
}

// Returns table[index[lane]] in each lane.
GM_INLINE Lanes gather(const double* table, const std::int32_t* index) {
  Lanes out;
  GM_FOR_EACH_REGISTER {
    Register values{};
    _Pragma("GCC unroll 8") for (int j = 0; j < kRegisterWidth; ++j) values[j] =
        table[index[i * kRegisterWidth + j]];
    out.registers[i] = values;
  }
  return out;
}

// Adds each lane of `value` to the same lane of table[index[lane]].
GM_INLINE void scatter_add(Lanes* table, const std::int32_t* index, const Lanes& value) {
  for (int lane = 0; lane < kLaneCount; ++lane) table[index[lane]][lane] += value[lane];
}

namespace detail {

inline constexpr double kLn2High = 6.93147180369123816490e-01, kLn2Low = 1.90821492927058770002e-10;
inline constexpr double kRoundingConstant = 6755399441055744.0;  // 1.5 * 2^52: adding it rounds to an integer

// x = n ln 2 + r with |r| <= ln(2) / 2; exp(r) by its series to r^12, in Estrin's order.
GM_INLINE Register exp_nonpositive(Register x) {
  const Register shifted = x * 1.4426950408889634 + kRoundingConstant, n = shifted - kRoundingConstant;
  const Register r = (x - n * kLn2High) - n * kLn2Low, r2 = r * r, r4 = r2 * r2;
  const Register low = (1.0 + r) + r2 * (1.0 / 2 + r * (1.0 / 6));
  const Register mid = (1.0 / 24 + r * (1.0 / 120)) + r2 * (1.0 / 720 + r * (1.0 / 5040));
  const Register high = (1.0 / 40320 + r * (1.0 / 362880)) + r2 * (1.0 / 3628800 + r * (1.0 / 39916800));
  const Register series = low + r4 * (mid + r4 * (high + r4 * (1.0 / 479001600)));
  const Register value = series * (Register)(((RegisterBits)shifted + 1023) << 52);
  return x < -200.0 ? Register{} : value;
}

// x = 2^n m with m in [sqrt(1/2), sqrt(2)); ln m = 2 atanh((m - 1) / (m + 1)).
GM_INLINE Register log(Register x) {
  constexpr std::uint64_t kSqrtHalfBits = 0x3fe6a09e667f3bcd, kOneBits = 0x3ff0000000000000;
  const RegisterBits biased = (RegisterBits)x + (kOneBits - kSqrtHalfBits);
  const Register n = (Register)((biased >> 52) | 0x4330000000000000) - (4503599627370496.0 + 1023);
  const Register m = (Register)((biased & 0x000fffffffffffff) + kSqrtHalfBits);
  const Register s = (m - 1.0) / (m + 1.0), z = s * s, z2 = z * z, z4 = z2 * z2;
  const Register low = (2.0 + z * (2.0 / 3)) + z2 * (2.0 / 5 + z * (2.0 / 7));
  const Register mid = (2.0 / 9 + z * (2.0 / 11)) + z2 * (2.0 / 13 + z * (2.0 / 15));
  const Register series = low + z4 * (mid + z4 * (2.0 / 17 + z * (2.0 / 19)));
  return n * kLn2High + (s * series + n * kLn2Low) + (x - x);  // x - x propagates NaN and infinity
}

}  // namespace detail

// Requires x <= 0: overflow is not handled. Returns 0 for x < -200, so that products of weights do not become
// subnormal.
GM_INLINE Lanes exp_nonpositive(const Lanes& x) { GM_LANEWISE(detail::exp_nonpositive(x.registers[i])); }
// Requires x > 0.
GM_INLINE Lanes log(const Lanes& x) { GM_LANEWISE(detail::log(x.registers[i])); }

#undef GM_LANEWISE
#undef GM_FOR_EACH_REGISTER

}  // namespace gm
