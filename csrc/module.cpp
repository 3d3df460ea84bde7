// The Python bindings. A kernel takes whether its floats are float64, then the fields of its argument struct in order.
// Those bindings check nothing: a `Signature` in openvmr_ext does, in Python or on the short road.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <string>

#include "cpu/dispatch.h"
#include "python/containers.h"
#include "python/short_road.h"
#ifdef OPENVMR_CUDA
#include "cuda/flow_pointwise.h"
#include "cuda/kernels.h"
#endif

namespace py = pybind11;

namespace openvmr {

// Each of these turns into the type of the struct's field that it initialises.
struct Address {
  void* value;
  template <typename T>
  operator T*() const {
    return static_cast<T*>(value);
  }
};
struct Real {
  double value;
  template <typename T, typename = std::enable_if_t<std::is_floating_point_v<T>>>
  operator T() const {
    return static_cast<T>(value);
  }
};
struct Choice {
  int value;
  template <typename T, typename = std::enable_if_t<std::is_enum_v<T>>>
  operator T() const {
    return static_cast<T>(value);
  }
};

}  // namespace openvmr

namespace pybind11::detail {

// From None, a contiguous tensor, or a C-contiguous NumPy array. The call itself thus keeps the memory alive.
template <>
struct type_caster<openvmr::Address> {
  PYBIND11_TYPE_CASTER(openvmr::Address, const_name("torch.Tensor | numpy.ndarray | None"));
  bool load(handle source, bool) {
    if (source.is_none()) {
      value.value = nullptr;
    } else if (array::check_(source)) {
      const auto given = reinterpret_borrow<array>(source);
      if (!(given.flags() & array::c_style)) return false;
      value.value = const_cast<void*>(given.data());
    } else {
      static const handle data_ptr = PyUnicode_InternFromString("data_ptr");
      value.value = reinterpret_cast<void*>(source.attr(data_ptr)().cast<uintptr_t>());
    }
    return true;
  }
};

template <typename Wrapper>
struct wrapper_caster {
  PYBIND11_TYPE_CASTER(Wrapper, make_caster<decltype(Wrapper::value)>::name);
  bool load(handle source, bool convert) {
    make_caster<decltype(Wrapper::value)> inner;
    if (!inner.load(source, convert)) return false;
    value.value = inner;
    return true;
  }
};
template <>
struct type_caster<openvmr::Real> : wrapper_caster<openvmr::Real> {};
template <>
struct type_caster<openvmr::Choice> : wrapper_caster<openvmr::Choice> {};

}  // namespace pybind11::detail

namespace openvmr {
namespace {

using ReleaseGil = py::call_guard<py::gil_scoped_release>;

template <typename Field>
Field read(const python::Slot& slot) {
  if constexpr (std::is_same_v<Field, Address>) {
    return {slot.address};
  } else if constexpr (std::is_same_v<Field, Real>) {
    return {slot.real};
  } else if constexpr (std::is_same_v<Field, Choice>) {
    return {int(slot.whole)};
  } else {
    return Field(slot.whole);
  }
}

template <template <typename> class Args, typename... Fields>
struct Kernel {
  template <typename Action>
  static auto with_args(Action action, bool wide, Fields... fields) {
    return wide ? action(Args<double>{fields...}) : action(Args<float>{fields...});
  }

  static void run_on_cpu(int threads, bool wide, Fields... fields) {
    with_args([&](const auto& args) { cpu::dispatch(args, threads); }, wide, fields...);
  }

  template <size_t... I>
  static python::CpuKernel from_slots(std::index_sequence<I...>) {
    return [](const python::Slot* slots, const int* fields, bool wide, int threads) {
      run_on_cpu(threads, wide, read<Fields>(slots[fields[I]])...);
    };
  }

  static void bind_cpu(py::module_& module, const char* name) {
    module.def(name, run_on_cpu, ReleaseGil());
    python::cpu_kernels[name] = {from_slots(std::index_sequence_for<Fields...>{}), sizeof...(Fields)};
  }

#ifdef OPENVMR_CUDA
  static void bind_cuda(py::module_& module, const char* name) {
    const auto launch = [](int device, uintptr_t stream, Address scratch, bool wide, Fields... fields) {
      const cuda::Launch where{device, reinterpret_cast<void*>(stream), scratch};
      with_args([&](const auto& args) { cuda::run(args, where); }, wide, fields...);
    };
    const auto scratch_bytes = [](bool wide, Fields... fields) {
      return with_args([](const auto& args) { return cuda::scratch_bytes(args); }, wide, fields...);
    };
    module.def(name, launch, ReleaseGil());
    module.def((std::string(name) + "_scratch").c_str(), scratch_bytes);
  }
#endif
};

using A = Address;
using I = int64_t;
using Iou = Kernel<IouArgs, A, A, A, I, I, I, Choice, bool>;
using IouBackward = Kernel<IouBackwardArgs, A, A, A, A, A, I, I, I, Choice, bool>;
using Nms = Kernel<NmsArgs, A, A, A, A, A, A, A, A, I, I, I, Choice, Choice, Real, Real, Real, Real>;
using Pu = Kernel<PuArgs, A, A, A, A, A, A, A, I, Choice>;
using Flow = Kernel<FlowArgs, A, A, A, A, A, A, A, A, I, I, I, I, bool>;
using FlowBackward = Kernel<FlowBackwardArgs, A, A, A, A, A, A, A, A, A, A, A, A, I, I, I, I, bool>;

constexpr const char* kIsaNames[] = {"baseline", "avx2", "avx512"};

py::list usable_isas() {
  py::list names;
  for (int isa = 0; isa <= static_cast<int>(cpu::best_isa()); ++isa) names.append(kIsaNames[isa]);
  return names;
}

void bind_cpu(py::module_ module) {
  Iou::bind_cpu(module, "iou");
  IouBackward::bind_cpu(module, "iou_backward");
  Nms::bind_cpu(module, "nms");
  Pu::bind_cpu(module, "pu");
  Flow::bind_cpu(module, "flow");
  FlowBackward::bind_cpu(module, "flow_backward");
  Kernel<QuantizeArgs, A, A, A, I, I, I, bool>::bind_cpu(module, "quantize");
  Kernel<AttentionArgs, A, A, I, I, I, I, I>::bind_cpu(module, "attention");
  module.def("usable_isas", usable_isas);
  module.def("active_isa", [] { return kIsaNames[static_cast<int>(cpu::active_isa.load())]; });
  module.def("use_isa", [](const py::str& name) {
    cpu::active_isa = static_cast<cpu::Isa>(usable_isas().attr("index")(name).cast<int>());
  });
}

#ifdef OPENVMR_CUDA
void bind_cuda(py::module_ module) {
  Iou::bind_cuda(module, "iou");
  IouBackward::bind_cuda(module, "iou_backward");
  Nms::bind_cuda(module, "nms");
  Pu::bind_cuda(module, "pu");
  Flow::bind_cuda(module, "flow");
  FlowBackward::bind_cuda(module, "flow_backward");
  Kernel<CoupleArgs, A, A, A, A, A, I, I, I, I, I, bool>::bind_cuda(module, "couple");
  Kernel<CoupleBackwardArgs, A, A, A, A, A, I, I, I, I, I, bool>::bind_cuda(module, "couple_backward");
  module.def("check_device", cuda::check_device);
}
#endif

}  // namespace
}  // namespace openvmr

PYBIND11_MODULE(_C, module) {
  openvmr::bind_cpu(module.def_submodule("cpu"));
  openvmr::python::bind_short_road(module);
  openvmr::python::bind_containers(module);
#ifdef OPENVMR_CUDA
  openvmr::bind_cuda(module.def_submodule("cuda"));
#endif
}
