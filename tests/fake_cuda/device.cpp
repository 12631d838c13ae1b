// Lets autograd run on fake CUDA tensors in a torch that was built without CUDA. The engine asks the device
// for its streams and events, and this one has a single stream on which all work is always done.
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

namespace at {

struct IdleDevice : c10::impl::NoOpDeviceGuardImpl<c10::kCUDA> {
  static c10::Stream only_stream() { return c10::Stream(c10::Stream::DEFAULT, {c10::kCUDA, 0}); }

  c10::Device getDevice() const override { return only_stream().device(); }
  c10::Stream getStream(c10::Device) const noexcept override { return only_stream(); }
  c10::Stream exchangeStream(c10::Stream) const noexcept override { return only_stream(); }

  void record(void**, const c10::Stream&, c10::DeviceIndex, c10::EventFlag) const override {}
  void block(void*, const c10::Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
};

// torch finds its accelerator through a class of this name.
struct CUDAHooks : CUDAHooksInterface {
  explicit CUDAHooks(CUDAHooksArgs) {}
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return false; }
};

C10_REGISTER_GUARD_IMPL(CUDA, IdleDevice);
REGISTER_CUDA_HOOKS(CUDAHooks);

}  // namespace at
