// What a kernel sees of a call from XLA: the arrays of one example, the options, scratch memory and threads.
//
// Only XLA's C interface is used, so that the build needs no C++ library.
#pragma once

#include <stdlib.h>
#include <string.h>

#include "threads.h"
#include "vectors.h"
#include "xla/ffi/api/c_api.h"

class Call {
 public:
  // Why the call cannot be made, or null. A kernel takes its arrays, and then returns at once if this is set.
  const char* failure = nullptr;
  const int inputs, outputs;

  explicit Call(const XLA_FFI_CallFrame& frame) : inputs(frame.args.size), outputs(frame.rets.size), frame_(frame) {
    mapped_ = option("mapped");
    if (mapped_ > MAX_MAPPED) failure = "A kernel of reverie is under too many calls of vmap.";
  }
  ~Call() {
    for (void* block : scratch_) free(block);
  }

  // Under `vmap` every array has as many leading axes. An input that the examples share has ones there.
  Size examples() const { return product_of(result(0), 0, mapped_); }
  void next_example() {
    scratches_ = 0;
    for (int axis = mapped_ - 1; axis >= 0 && ++example_[axis] == result(0).dims[axis]; axis--) example_[axis] = 0;
  }

  Size size(int input) const { return size_of(argument(input)); }
  Size length(int input, int axis) const { return argument(input).dims[mapped_ + axis]; }
  Size width(int input) const {  // the length of the last axis
    const XLA_FFI_Buffer& array = argument(input);
    return array.rank > mapped_ ? array.dims[array.rank - 1] : 1;
  }

  // Each checks that the array has the type and the size that the kernel is about to assume.
  const float* input(int index, Size size) { return (float*)data(argument(index), XLA_FFI_DataType_F32, size); }
  float* output(int index, Size size) { return (float*)data(result(index), XLA_FFI_DataType_F32, size); }
  const int32_t* int_input(int index, Size size) { return (int32_t*)data(argument(index), XLA_FFI_DataType_S32, size); }
  int32_t* int_output(int index, Size size) { return (int32_t*)data(result(index), XLA_FFI_DataType_S32, size); }
  float number(int index) {
    const float* own = input(index, 1);
    return failure ? 0 : *own;
  }

  // An option that Python gave as None is `otherwise`.
  float option(const char* name, float otherwise = 0) const {
    for (Size index = 0; index < frame_.attrs.size; index++) {
      const XLA_FFI_ByteSpan& own = *frame_.attrs.names[index];
      if (own.len == strlen(name) && !memcmp(own.ptr, name, own.len))
        return *(const float*)((const XLA_FFI_Scalar*)frame_.attrs.attrs[index])->value;
    }
    return otherwise;
  }

  // Each example gets the same blocks again, so a kernel always asks for the same sizes in the same order.
  template <class Number = float>
  Number* scratch(Size count) {
    constexpr size_t CACHE_LINE = 64;
    void*& block = scratch_[scratches_++];
    if (!block) block = malloc(count * sizeof(Number) + CACHE_LINE);
    if (!block) failure = "A kernel of reverie ran out of memory.";
    return (Number*)(((uintptr_t)block + CACHE_LINE - 1) & -CACHE_LINE);
  }

  Threads threads() const { return Threads(frame_); }

 private:
  static constexpr int MAX_MAPPED = 16, MAX_SCRATCHES = 3;
  const XLA_FFI_CallFrame& frame_;
  int mapped_;
  Size example_[MAX_MAPPED] = {};
  void* scratch_[MAX_SCRATCHES] = {};
  int scratches_ = 0;

  const XLA_FFI_Buffer& argument(int index) const { return *(const XLA_FFI_Buffer*)frame_.args.args[index]; }
  const XLA_FFI_Buffer& result(int index) const { return *(const XLA_FFI_Buffer*)frame_.rets.rets[index]; }
  Size size_of(const XLA_FFI_Buffer& array) const { return product_of(array, mapped_, array.rank); }

  static Size product_of(const XLA_FFI_Buffer& array, int first_axis, int end_axis) {
    Size product = 1;
    for (int axis = first_axis; axis < end_axis; axis++) product *= array.dims[axis];
    return product;
  }

  void* data(const XLA_FFI_Buffer& array, XLA_FFI_DataType type, Size size) {
    if (array.dtype != type || size_of(array) != size) failure = "A kernel of reverie got an array that does not fit.";
    Size position = 0;
    for (int axis = 0; axis < mapped_; axis++)
      position = position * array.dims[axis] + (array.dims[axis] > 1 ? example_[axis] : 0);
    return (char*)array.data + 4 * position * size;
  }
};

// The fields used here are all in version 0.3, which is jaxlib 0.10's. A later jaxlib takes a library of an earlier
// version, so saying 0.3 makes one build serve both, whichever header it was compiled with.
static_assert(XLA_FFI_API_MAJOR == 0);
constexpr int FFI_MINOR_VERSION = 3;

template <void kernel(Call&)>
XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame) {
  if (frame->extension_start && frame->extension_start->type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Metadata* metadata = ((XLA_FFI_Metadata_Extension*)frame->extension_start)->metadata;
    metadata->api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR, FFI_MINOR_VERSION};
    metadata->traits = 0;
    return nullptr;
  }
  Call call(*frame);
  for (Size left = call.examples(); left > 0 && !call.failure; left--, call.next_example()) kernel(call);
  if (!call.failure) return nullptr;
  XLA_FFI_Error_Create_Args error = {XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr, call.failure,
                                     XLA_FFI_Error_Code_INTERNAL};
  return frame->api->XLA_FFI_Error_Create(&error);
}
