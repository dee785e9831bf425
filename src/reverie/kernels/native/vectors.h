// Arithmetic on the widest vectors that this build's instruction set has.
#pragma once

#include <stdint.h>
#if defined(__AVX2__)
#include <immintrin.h>
#endif

#define INLINE inline __attribute__((always_inline))
#define INLINED __attribute__((always_inline))  // for a lambda
#define UNROLLED _Pragma("GCC unroll 16")

#ifndef LANES
#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif
#endif

using Size = int64_t;
using Floats = float __attribute__((vector_size(4 * LANES)));
using Ints = int32_t __attribute__((vector_size(4 * LANES)));
using FourFloats = float __attribute__((vector_size(16)));

constexpr float INFINITE = __builtin_inff();

INLINE Size smaller(Size a, Size b) { return a < b ? a : b; }
INLINE Size parts_for(Size count, Size each) { return (count + each - 1) / each; }
INLINE Size vectors_for(Size count) { return parts_for(count, LANES); }
INLINE Size padded(Size count) { return vectors_for(count) * LANES; }
INLINE Floats all(float value) { return value - Floats{}; }

INLINE Ints lane_numbers() {
  Ints numbers = {};
  UNROLLED for (int lane = 0; lane < LANES; lane++) numbers[lane] = lane;
  return numbers;
}

// The first `count` lanes alone. Neither touches the memory of the others.
#if defined(__AVX512F__)
INLINE Floats load_some(const float* from, Size count, float fill) {
  return _mm512_mask_loadu_ps(all(fill), (1 << count) - 1, from);
}
INLINE void store_some(float* to, Floats vector, Size count) { _mm512_mask_storeu_ps(to, (1 << count) - 1, vector); }
#elif defined(__AVX2__)
INLINE Floats load_some(const float* from, Size count, float fill) {
  Ints is_read = lane_numbers() < int32_t(count);
  return is_read ? Floats(_mm256_maskload_ps(from, (__m256i)is_read)) : all(fill);
}
INLINE void store_some(float* to, Floats vector, Size count) {
  _mm256_maskstore_ps(to, (__m256i)(lane_numbers() < int32_t(count)), vector);
}
#else
INLINE Floats load_some(const float* from, Size count, float fill) {
  Floats vector = all(fill);
  UNROLLED for (int lane = 0; lane < LANES - 1; lane++) {
    if (lane < count) vector[lane] = from[lane];
  }
  return vector;
}
INLINE void store_some(float* to, Floats vector, Size count) {
  UNROLLED for (int lane = 0; lane < LANES - 1; lane++) {
    if (lane < count) to[lane] = vector[lane];
  }
}
#endif

// Reads `count` floats, or a whole vector if there are more. The other lanes hold `fill`.
INLINE Floats load(const float* from, Size count = LANES, float fill = 0) {
  if (count < LANES) return load_some(from, count, fill);
  Floats vector;
  __builtin_memcpy(&vector, from, sizeof vector);
  return vector;
}

INLINE void store(float* to, Floats vector, Size count = LANES) {
  if (count < LANES) return store_some(to, vector, count);
  __builtin_memcpy(to, &vector, sizeof vector);
}

// Calls `step(0)` to `step(COUNT - 1)` in straight code. Only so does an array that they index stay in registers: a
// loop may be unrolled after the compiler has put it in memory.
template <int COUNT, class Step>
INLINE void repeat(Step step) {
  if constexpr (COUNT > 1) repeat<COUNT - 1>(step);
  step(COUNT - 1);
}

// Calls `step(start, count)` for each vector of a row. Only the last can have fewer than LANES floats.
template <class Step>
INLINE __attribute__((flatten)) void each_vector(Size length, Step step) {
  Size start = 0;
  for (; start + LANES <= length; start += LANES) step(start, Size{LANES});
  if (start < length) step(start, length - start);
}

// The same for a step that may be done twice, which lets the last vector be a whole one too.
template <class Step>
INLINE __attribute__((flatten)) void each_overlapping_vector(Size length, Step step) {
  if (length < LANES) return step(0, length);
  for (Size start = 0; start < length - LANES; start += LANES) step(start, Size{LANES});
  step(length - LANES, Size{LANES});
}

// Folds the lanes into one number, with a function of two vectors.
template <class Combine>
INLINE float fold(Floats vector, Combine combine) {
  FourFloats parts[LANES / 4];
  __builtin_memcpy(parts, &vector, sizeof vector);
  FourFloats four = parts[0];
  UNROLLED for (int part = 1; part < LANES / 4; part++) four = combine(four, parts[part]);
  four = combine(four, __builtin_shufflevector(four, four, 2, 3, 0, 1));
  return combine(four, __builtin_shufflevector(four, four, 1, 0, 3, 2))[0];
}

INLINE float sum(Floats vector) {
  return fold(vector, [](FourFloats a, FourFloats b) { return a + b; });
}

INLINE float sum(const float* row, Size length) {
  Floats total = {};
  each_vector(length, [&](Size at, Size count) { total += load(row + at, count); });
  return sum(total);
}

// These keep a NaN in `x`, as JAX does. They take floats or vectors.
template <class T>
INLINE T at_least(T x, T low) { return x < low ? low : x; }
template <class T>
INLINE T at_most(T x, T high) { return x > high ? high : x; }

INLINE Floats magnitude(Floats x) { return (Floats)((Ints)x & INT32_MAX); }
INLINE Floats with_sign_of(Floats x, Floats size) { return (Floats)(((Ints)x & INT32_MIN) | (Ints)size); }

INLINE Floats root(Floats x) {
  UNROLLED for (int lane = 0; lane < LANES; lane++) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
}

// e^x for x up to 88, within two units in the last place. It is 0 below -87.
INLINE Floats exponential(Floats x) {
  constexpr float ROUNDER = 0x1.8p23f;  // adding it leaves the nearest integer in the low bits
  constexpr float LOG2_E = 1.44269504f, LN2_HIGH = 0x1.62e4p-1f, LN2_LOW = 1.42860682e-6f;
  constexpr float TAYLOR[] = {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1, 1};
  Floats rounded = x * LOG2_E + ROUNDER, power = rounded - ROUNDER;
  Floats rest = x - power * LN2_HIGH - power * LN2_LOW, series = all(1.f / 5040);
  UNROLLED for (float coefficient : TAYLOR) series = series * rest + coefficient;
  Floats two_to_power = (Floats)((((Ints)rounded + 127) & 255) << 23);
  return x < -87 ? Floats{} : series * two_to_power;
}
