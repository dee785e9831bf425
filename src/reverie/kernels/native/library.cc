// The library's entry points. It is compiled once for each instruction set.

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "adam.h"
#include "attention.h"
#include "columns.h"
#include "convolution.h"
#include "dense.h"
#include "histograms.h"
#include "lstm.h"
#include "trees.h"

#define EXPORT extern "C" __attribute__((visibility("default")))
#define KERNEL(name) \
  EXPORT XLA_FFI_Error* reverie_##name(XLA_FFI_CallFrame* frame) { return handle<name>(frame); }

KERNEL(adam)
KERNEL(attention)
KERNEL(attention_gradients)
KERNEL(column_dense)
KERNEL(column_dense_gradients)
KERNEL(column_norm)
KERNEL(column_norm_gradients)
KERNEL(convolution)
KERNEL(convolution_gradients)
KERNEL(dense)
KERNEL(dense_gradients)
KERNEL(histogram_mean)
KERNEL(histogram_target)
KERNEL(lstm)
KERNEL(lstm_gradients)
KERNEL(tree_assign)
KERNEL(tree_find)

// The best build that both the processor and the operating system support. Ask the baseline build.
EXPORT const char* best_instruction_set() {
#if defined(__x86_64__)
  constexpr unsigned NEEDED = bit_FMA | bit_AVX | bit_OSXSAVE, AVX_STATE = 0x06, AVX512_STATE = 0xe6;
  unsigned a, b, c, d, saved_state;
  if (!__get_cpuid(1, &a, &b, &c, &d) || (c & NEEDED) != NEEDED) return "baseline";
  __asm__("xgetbv" : "=a"(saved_state), "=d"(d) : "c"(0));
  if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(b & bit_AVX2)) return "baseline";
  if ((b & bit_AVX512F) && (b & bit_AVX512VL) && (saved_state & AVX512_STATE) == AVX512_STATE) return "avx512";
  if ((saved_state & AVX_STATE) == AVX_STATE) return "avx2";
#endif
  return "baseline";
}
