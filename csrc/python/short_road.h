// The short road: one call that matches its arguments to a signature, allocates the results and starts the kernel. It
// knows no op. openvmr_ext/_signature.py hands it the rules, and explains any call that breaks them; here such a call,
// like one with a tensor that is not plain, only gives None. Torch is reached through its Python interface alone.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

namespace openvmr::python {

namespace py = pybind11;

// One value of a call: an argument, a result, the size of an axis or a constant. A kernel's field reads one member.
struct Slot {
  void* address;
  int64_t whole;
  double real;
};

using CpuKernel = void (*)(const Slot* slots, const int* fields, bool wide, int threads);
inline std::map<std::string, std::pair<CpuKernel, size_t>> cpu_kernels;  // with the number of fields

// False while CPU tensors must ask Python what runs them, as other devices always do.
inline bool direct_on_cpu = true;

constexpr int kMostSlots = 40, kMostAxes = 12;
constexpr int kLeading = 0;  // the slot of the product of the leading axes
constexpr int64_t kUnbound = -1;

inline py::object checked(PyObject* result) {
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

template <typename... Handles>
py::object call(py::handle function, Handles... arguments) {
  PyObject* const given[] = {nullptr, arguments.ptr()...};
  return checked(PyObject_Vectorcall(function.ptr(), given + 1, sizeof...(arguments), nullptr));
}

// An attribute or method of a tensor, without making its name anew.
struct Name {
  PyObject* text;
  explicit Name(const char* name) : text(PyUnicode_InternFromString(name)) {}
  py::object of(py::handle self) const { return checked(PyObject_GetAttr(self.ptr(), text)); }
  py::object call(py::handle self) const { return checked(PyObject_CallMethodNoArgs(self.ptr(), text)); }
};

inline bool holds(const py::object& flag) { return flag.ptr() == Py_True; }

struct Shape {
  int rank = 0;
  Py_intptr_t sizes[2 * kMostAxes];

  int64_t count() const {
    uint64_t product = 1;
    for (int i = 0; i < rank; ++i) product *= sizes[i];
    return product;
  }
};

inline py::tuple as_tuple(const Shape& shape) {
  py::tuple result(shape.rank);
  for (int i = 0; i < shape.rank; ++i) PyTuple_SET_ITEM(result.ptr(), i, py::int_(shape.sizes[i]).release().ptr());
  return result;
}

// The array's own constructor would first copy the shape into two vectors.
inline py::array new_array(py::handle dtype, Shape shape) {
  const auto& numpy = py::detail::npy_api::get();
  PyObject* array = numpy.PyArray_NewFromDescr_(numpy.PyArray_Type_, dtype.inc_ref().ptr(), shape.rank, shape.sizes,
                                                nullptr, nullptr, 0, nullptr);
  return py::reinterpret_steal<py::array>(checked(array).release());
}

inline bool is_plain_array(py::handle object) {
  return Py_TYPE(object.ptr()) == py::detail::npy_api::get().PyArray_Type_;
}

inline py::handle dtype_of(py::handle array) { return py::detail::array_proxy(array.ptr())->descr; }

// A dtype as torch and as NumPy name it.
struct Dtype {
  py::object tensor, array;
};

// An argument or result, as `Array` and `Number` in _signature.py describe it.
struct Operand {
  int slot;
  bool is_array, optional = false, leading = false, whole = false;
  Dtype dtype;                                // None for the call's own kind of float
  std::vector<std::pair<int64_t, int>> axes;  // a factor times the size in a slot
  int axes_before_leading = 0;
  double least = 0, most = 0;

  explicit Operand(py::handle given) : slot(given["slot"].cast<int>()), is_array(given.contains("axes")) {
    if (!is_array) {
      whole = given["whole"].cast<bool>(), least = given["least"].cast<double>(), most = given["most"].cast<double>();
      return;
    }
    optional = given["optional"].cast<bool>();
    dtype = {given["dtype"], given["array_dtype"]};
    axes = given["axes"].cast<decltype(axes)>();
    leading = !py::object(given["leading"]).is_none();
    if (leading) axes_before_leading = given["leading"].cast<int>();
    if (axes.size() > kMostAxes) throw std::length_error("too many axes");
  }
};

class ShortRoad {
 public:
  explicit ShortRoad(const py::dict& given)
      : tensor_type_(given["tensor_type"]),
        parameter_type_(given["parameter_type"]),
        floats_{{given["float32"], py::dtype::of<float>()}, {given["float64"], py::dtype::of<double>()}},
        grad_enabled_(given["grad_enabled"]),
        empty_on_cpu_(given["empty_on_cpu"]),
        threads_(given["threads"]),
        launcher_(given["launcher"]),
        start_(given["start"]),
        fields_(given["fields"].cast<std::vector<int>>()),
        limits_(given["limits"].cast<decltype(limits_)>()),
        differentiable_(given["differentiable"].cast<bool>()),
        takes_arrays_(given["takes_arrays"].cast<bool>()),
        gives_arrays_(given["gives_arrays"].cast<bool>()) {
    for (py::handle operand : given["takes"]) takes_.emplace_back(operand);
    for (py::handle operand : given["gives"]) gives_.emplace_back(operand);
    for (py::handle value : given["slots"]) {  // None, or a constant
      const bool whole = PyLong_Check(value.ptr());
      constants_.push_back(py::reinterpret_borrow<py::object>(value));
      blank_.push_back({nullptr, whole ? value.cast<int64_t>() : kUnbound, value.is_none() ? 0 : value.cast<double>()});
    }
    const auto [kernel, field_count] = cpu_kernels.at(given["kernel"].cast<std::string>());
    kernel_ = kernel;
    if (blank_.size() > kMostSlots || fields_.size() != field_count) throw std::length_error("wrong number of fields");
  }

  // A tuple of the results, or None.
  py::object operator()(PyObject* const* arguments, size_t count) const {
    Call call;
    std::copy(blank_.begin(), blank_.end(), call.slots);
    try {
      if (count != takes_.size() || !match(call, arguments) || !locate(call)) return py::none();
    } catch (const py::error_already_set& error) {  // sparse, nested and wrapper tensors have no shape or address
      if (!error.matches(PyExc_Exception)) throw;
      return py::none();
    }
    const bool direct = call.device == kCpu && direct_on_cpu;
    py::object launch = py::none();
    if (!direct && !gives_arrays_) launch = python::call(launcher_, device_.of(call.objects[takes_[0].slot]));
    if (!direct && launch.is_none()) return py::none();

    py::tuple results(gives_.size());
    for (size_t i = 0; i < gives_.size(); ++i) {
      PyTuple_SET_ITEM(results.ptr(), i, allocate(call, gives_[i], direct).inc_ref().ptr());
    }
    if (direct) {
      const int threads = int(PyLong_AsLong(python::call(threads_).ptr()));
      const py::gil_scoped_release release;
      kernel_(call.slots, fields_.data(), call.wide, threads);
    } else {
      start_(launch, bool(call.wide), *field_objects(call));
    }
    return std::move(results);
  }

 private:
  static constexpr int64_t kCpu = -1, kNowhere = -2;

  struct Call {
    Slot slots[kMostSlots];
    py::object objects[kMostSlots];  // they keep the memory alive
    Shape leading;
    int wide = -1;
    int64_t device = kNowhere;
  };

  const Name shape_{"shape"}, dtype_{"dtype"}, device_{"device"}, is_cpu_{"is_cpu"}, is_cuda_{"is_cuda"},
      get_device_{"get_device"}, requires_grad_{"requires_grad"}, is_neg_{"is_neg"}, is_contiguous_{"is_contiguous"},
      contiguous_{"contiguous"}, data_ptr_{"data_ptr"}, new_empty_{"new_empty"};
  const py::tuple dtype_keyword_ = py::make_tuple(py::handle(dtype_.text));
  py::object tensor_type_, parameter_type_;
  Dtype floats_[2];
  py::object grad_enabled_, empty_on_cpu_, threads_, launcher_, start_;
  std::vector<int> fields_;
  std::vector<std::pair<int, int64_t>> limits_;
  bool differentiable_, takes_arrays_, gives_arrays_;
  std::vector<Operand> takes_, gives_;
  std::vector<py::object> constants_;
  std::vector<Slot> blank_;
  CpuKernel kernel_;

  bool match(Call& call, PyObject* const* arguments) const {
    for (const Operand& operand : takes_) {
      const py::handle given = *arguments++;
      if (operand.optional && given.is_none()) continue;
      call.objects[operand.slot] = py::reinterpret_borrow<py::object>(given);
      if (!operand.is_array ? !match_number(call.slots[operand.slot], operand, given)
          : takes_arrays_   ? !match_array(call, operand, given)
                            : !match_tensor(call, operand, given)) {
        return false;
      }
    }
    if (call.wide < 0) call.wide = false;
    return std::all_of(limits_.begin(), limits_.end(),
                       [&](auto at) { return call.slots[at.first].whole <= at.second; });
  }

  static bool match_number(Slot& slot, const Operand& operand, py::handle given) {
    if (PyLong_CheckExact(given.ptr())) {
      slot.real = double(slot.whole = PyLong_AsLongLong(given.ptr()));
      if (slot.whole == -1 && PyErr_Occurred()) throw py::error_already_set();
    } else if (!operand.whole && PyFloat_Check(given.ptr())) {
      slot.real = PyFloat_AS_DOUBLE(given.ptr());
    } else {
      return false;
    }
    return operand.least <= slot.real && slot.real <= operand.most;
  }

  bool match_array(Call& call, const Operand& operand, py::handle given) const {
    if (!is_plain_array(given) || !match_dtype(call, operand, dtype_of(given), &Dtype::array)) return false;
    const auto array = py::reinterpret_borrow<py::array>(given);
    Shape shape{int(array.ndim())};
    if (shape.rank > kMostAxes) return false;
    std::copy_n(array.shape(), shape.rank, shape.sizes);
    call.device = kCpu;
    return match_shape(call, operand, shape);
  }

  bool match_tensor(Call& call, const Operand& operand, py::handle given) const {
    const py::handle type = py::type::handle_of(given);
    if (!type.is(tensor_type_) && !type.is(parameter_type_)) return false;
    if (!match_dtype(call, operand, dtype_.of(given), &Dtype::tensor) || holds(is_neg_.call(given))) return false;
    if (differentiable_ && holds(requires_grad_.of(given)) && holds(python::call(grad_enabled_))) return false;

    int64_t device = kCpu;
    if (!holds(is_cpu_.of(given))) {
      if (!holds(is_cuda_.of(given))) return false;
      device = get_device_.call(given).cast<int64_t>();
    }
    if (call.device != kNowhere && call.device != device) return false;
    call.device = device;

    const py::object sizes = shape_.of(given);
    Shape shape{int(PyTuple_GET_SIZE(sizes.ptr()))};
    if (shape.rank > kMostAxes) return false;
    for (int i = 0; i < shape.rank; ++i) {
      PyObject* const size = PyTuple_GET_ITEM(sizes.ptr(), i);
      if (!PyLong_CheckExact(size)) return false;
      shape.sizes[i] = PyLong_AsSsize_t(size);
    }
    return match_shape(call, operand, shape);
  }

  bool match_dtype(Call& call, const Operand& operand, py::handle dtype, py::object Dtype::* family) const {
    if (!operand.dtype.tensor.is_none()) return dtype.is(operand.dtype.*family);
    if (call.wide < 0) call.wide = dtype.is(floats_[1].*family);
    return dtype.is(floats_[call.wide].*family);
  }

  // The first array to show an axis settles its size.
  static bool match_shape(Call& call, const Operand& operand, const Shape& shape) {
    const int extra = shape.rank - int(operand.axes.size()), before = operand.axes_before_leading;
    if (operand.leading ? extra < 0 : extra != 0) return false;
    if (operand.leading) {
      if (call.slots[kLeading].whole == kUnbound) {
        std::copy_n(shape.sizes + before, call.leading.rank = extra, call.leading.sizes);
        call.slots[kLeading].whole = call.leading.count();
      }
      const Shape& known = call.leading;
      if (extra != known.rank || !std::equal(known.sizes, known.sizes + extra, shape.sizes + before)) return false;
    }
    for (int i = 0; i < int(operand.axes.size()); ++i) {
      const auto [factor, slot] = operand.axes[i];
      const int64_t size = shape.sizes[i < before ? i : i + extra];
      if (call.slots[slot].whole == kUnbound) call.slots[slot].whole = size;
      if (size != factor * call.slots[slot].whole) return false;
    }
    call.slots[operand.slot].whole = shape.count();
    return true;
  }

  void* address_of(py::handle tensor) const { return PyLong_AsVoidPtr(data_ptr_.call(tensor).ptr()); }

  // Finds each array's memory, after copying those that are strided.
  bool locate(Call& call) const {
    for (const Operand& operand : takes_) {
      py::object& given = call.objects[operand.slot];
      Slot& slot = call.slots[operand.slot];
      if (!operand.is_array || !given) continue;
      if (takes_arrays_) {
        constexpr int dense = py::array::c_style | py::detail::npy_api::NPY_ARRAY_ALIGNED_;
        if ((py::detail::array_proxy(given.ptr())->flags & dense) != dense) given = py::array::ensure(given, dense);
        if (!given) return false;
        slot.address = py::detail::array_proxy(given.ptr())->data;
      } else {
        if (!holds(is_contiguous_.call(given))) given = contiguous_.call(given);
        slot.address = address_of(given);
      }
      if (!slot.address && slot.whole) return false;
    }
    return true;
  }

  py::handle allocate(Call& call, const Operand& operand, bool direct) const {
    Shape shape;
    for (int i = 0; i <= int(operand.axes.size()); ++i) {
      if (operand.leading && i == operand.axes_before_leading) {
        std::copy_n(call.leading.sizes, call.leading.rank, shape.sizes + shape.rank);
        shape.rank += call.leading.rank;
      }
      if (i == int(operand.axes.size())) break;
      shape.sizes[shape.rank++] = operand.axes[i].first * call.slots[operand.axes[i].second].whole;
    }
    const Dtype& dtype = operand.dtype.tensor.is_none() ? floats_[call.wide] : operand.dtype;
    py::object& result = call.objects[operand.slot];
    if (gives_arrays_) {
      result = new_array(dtype.array, shape);
      call.slots[operand.slot].address = py::detail::array_proxy(result.ptr())->data;
    } else if (direct) {
      Shape strides{shape.rank};
      uint64_t step = 1;
      for (int i = shape.rank - 1; i >= 0; step *= std::max<int64_t>(1, shape.sizes[i--])) strides.sizes[i] = step;
      result = python::call(empty_on_cpu_, as_tuple(shape), as_tuple(strides), dtype.tensor);
      call.slots[operand.slot].address = address_of(result);
    } else {
      const py::tuple sizes = as_tuple(shape);
      PyObject* const arguments[] = {call.objects[takes_[0].slot].ptr(), sizes.ptr(), dtype.tensor.ptr()};
      result = checked(PyObject_VectorcallMethod(new_empty_.text, arguments, 2, dtype_keyword_.ptr()));
    }
    return result;
  }

  py::tuple field_objects(const Call& call) const {
    py::tuple objects(fields_.size());
    for (size_t i = 0; i < fields_.size(); ++i) {
      const int slot = fields_[i];
      const bool is_size = constants_[slot].is_none() && call.slots[slot].whole != kUnbound;
      objects[i] = call.objects[slot] ? call.objects[slot]
                   : is_size          ? py::object(py::int_(call.slots[slot].whole))
                                      : constants_[slot];
    }
    return objects;
  }
};

// Runs `body` as a Python function's, which gives null for an error.
template <typename Body>
PyObject* guarded(Body body) {
  try {
    return py::object(body()).release().ptr();
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

// A function that Python calls with no tuple and no search for an overload, which would cost as much as its work.
template <PyObject* (*Function)(PyObject* self, PyObject* const* arguments, Py_ssize_t count)>
py::object fast_function(const char* name, py::handle self = {}) {
  static PyMethodDef definition{name, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(Function)), METH_FASTCALL};
  return checked(PyCFunction_New(&definition, self.ptr()));
}

inline PyObject* take_road(PyObject* self, PyObject* const* arguments, Py_ssize_t count) {
  const auto& road = *static_cast<const ShortRoad*>(PyCapsule_GetPointer(self, nullptr));
  return guarded([&] { return road(arguments, count); });
}

inline void bind_short_road(py::module_ module) {
  module.def("short_road", [](const py::dict& rules) {
    const py::capsule road(new ShortRoad(rules), [](void* road) { delete static_cast<ShortRoad*>(road); });
    return fast_function<take_road>("short_road", road);
  });
  module.def("set_direct_on_cpu", [](bool direct) { return std::exchange(direct_on_cpu, direct); });
}

}  // namespace openvmr::python
