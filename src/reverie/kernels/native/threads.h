// Shares a kernel's work with the threads of the XLA client that runs it.
#pragma once

#include <sched.h>
#include <stdlib.h>

#include "vectors.h"
#include "xla/ffi/api/c_api.h"

class Threads {
 public:
  Threads() = default;  // the calling one alone
  explicit Threads(const XLA_FFI_CallFrame& frame) : frame_(&frame) {}

  Size count() const {
    if (!frame_) return 1;
    int64_t count = 1;
    XLA_FFI_ThreadPool_NumThreads_Args question = {XLA_FFI_ThreadPool_NumThreads_Args_STRUCT_SIZE, nullptr, frame_->ctx,
                                                   &count};
    return succeeded(frame_->api->XLA_FFI_ThreadPool_NumThreads(&question)) && count > 1 ? count : 1;
  }

  // Calls `work(part)` for each part. The caller takes parts too, so it never waits for a thread to become free.
  template <class Work>
  void share(Size parts, const Work& work) const {
    Size helpers = smaller(count(), parts) - 1;
    Job* job = helpers > 0 ? (Job*)malloc(sizeof(Job)) : nullptr;
    if (!job) {
      for (Size part = 0; part < parts; part++) work(part);
      return;
    }
    *job = {[](const void* own, Size part) { (*(const Work*)own)(part); }, &work, parts, helpers + 1};
    XLA_FFI_ThreadPool_Schedule_Args task = {XLA_FFI_ThreadPool_Schedule_Args_STRUCT_SIZE, nullptr, frame_->ctx,
                                             [](void* own) { ((Job*)own)->take_parts(), ((Job*)own)->leave(); }, job};
    for (; helpers > 0; helpers--) {
      if (!succeeded(frame_->api->XLA_FFI_ThreadPool_Schedule(&task))) job->leave();
    }
    job->take_parts();
    while (__atomic_load_n(&job->finished, __ATOMIC_ACQUIRE) < parts) sched_yield();
    job->leave();
  }

 private:
  // It is on the heap, because a helper may arrive after the kernel has returned. That one finds no part left.
  struct Job {
    void (*call)(const void* work, Size part);
    const void* work;
    Size parts, holders, taken = 0, finished = 0;

    void take_parts() {
      for (Size part; (part = __atomic_fetch_add(&taken, 1, __ATOMIC_RELAXED)) < parts;) {
        call(work, part);
        __atomic_fetch_add(&finished, 1, __ATOMIC_RELEASE);
      }
    }
    void leave() {
      if (!__atomic_sub_fetch(&holders, 1, __ATOMIC_ACQ_REL)) free(this);
    }
  };

  const XLA_FFI_CallFrame* frame_ = nullptr;

  bool succeeded(XLA_FFI_Error* error) const {
    XLA_FFI_Error_Destroy_Args request = {XLA_FFI_Error_Destroy_Args_STRUCT_SIZE, nullptr, error};
    if (error) frame_->api->XLA_FFI_Error_Destroy(&request);
    return !error;
  }
};
