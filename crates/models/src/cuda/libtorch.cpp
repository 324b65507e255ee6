// The libtorch calls that tch lacks. They use device-generic interfaces, so no CUDA toolkit is needed to compile them.
// Each fallible function returns null on success, or an error message that is valid until the thread's next call.

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <c10/core/impl/VirtualGuardImpl.h>

namespace {

template <typename Function>
const char* catch_exception(Function function) {
  thread_local std::string message;
  try {
    function();
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
    return message.c_str();
  }
}

}  // namespace

// A negative `gpu_index` selects the CPU, whose streams have no effect.
extern "C" const char* adscope_use_dedicated_stream(int gpu_index) {
  return catch_exception([&] {
    const auto device = gpu_index < 0 ? c10::Device(c10::kCPU) : c10::Device(c10::kCUDA, gpu_index);
    at::globalContext().lazyInitDevice(device.type());
    const c10::impl::VirtualGuardImpl backend(device.type());
    backend.setDevice(device);
    backend.exchangeStream(backend.getNewStream(device));
  });
}

extern "C" const char* adscope_allocate_host_bytes(int64_t byte_count, bool is_pinned, at::Tensor** tensor) {
  return catch_exception([&] {
    *tensor = new at::Tensor(at::empty({byte_count}, at::TensorOptions(at::kByte).pinned_memory(is_pinned)));
  });
}

extern "C" void adscope_disable_cudnn_attention() { at::globalContext().setSDPUseCuDNN(false); }
