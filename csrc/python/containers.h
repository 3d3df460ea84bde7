// Reads the containers in which other codebases hold spans, where NumPy would take longer over that than the kernels
// take over their work. Both functions give None for what they do not know, which then goes through NumPy.
#pragma once

#include "cpu/dispatch.h"
#include "python/short_road.h"

namespace openvmr::python {

inline bool is_list_or_tuple(PyObject* object) { return PyList_CheckExact(object) || PyTuple_CheckExact(object); }

inline bool read_number(PyObject* number, double& value) {
  if (PyFloat_Check(number)) return value = PyFloat_AS_DOUBLE(number), true;
  if (!PyLong_CheckExact(number)) return false;
  int overflow;
  value = double(PyLong_AsLongLongAndOverflow(number, &overflow));
  return !overflow;
}

// table(rows): equally long lists of Python numbers, of which one at least is a float, as a float64 array.
inline PyObject* table(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
  return guarded([&]() -> py::object {
    if (count != 1 || !is_list_or_tuple(arguments[0])) return py::none();
    PyObject** const rows = PySequence_Fast_ITEMS(arguments[0]);
    const Py_ssize_t height = PySequence_Fast_GET_SIZE(arguments[0]);
    if (!height || !is_list_or_tuple(rows[0])) return py::none();
    const Py_ssize_t width = PySequence_Fast_GET_SIZE(rows[0]);
    py::array result = new_array(py::dtype::of<double>(), {2, {height, width}});
    double* to = static_cast<double*>(result.mutable_data());
    bool has_float = false;
    for (Py_ssize_t i = 0; i < height; ++i) {
      if (!is_list_or_tuple(rows[i]) || PySequence_Fast_GET_SIZE(rows[i]) != width) return py::none();
      for (Py_ssize_t j = 0; j < width; ++j) {
        PyObject* const number = PySequence_Fast_ITEMS(rows[i])[j];
        if (!read_number(number, *to++)) return py::none();
        has_float |= !PyLong_CheckExact(number);
      }
    }
    return has_float ? py::object(result) : py::none();
  });
}

// Starts or ends: a Python number, or a float array with at most one axis.
struct Bound {
  py::object array;
  double number = 0;
  const char* data = reinterpret_cast<const char*>(&number);
  Py_ssize_t size = -1, step = 0;  // a size of -1 means no axis
  bool wide = true;

  bool read(PyObject* given) {
    if (PyFloat_CheckExact(given) || PyLong_CheckExact(given)) return read_number(given, number);
    if (!is_plain_array(given) && PyObject_HasAttrString(given, "__len__")) return false;
    const auto found = py::array::ensure(given);
    if (!found || found.ndim() > 1) return false;
    wide = dtype_of(found).is(py::dtype::of<double>());
    if (found.ndim()) size = found.shape(0), step = size == 1 ? 0 : found.strides(0);
    data = static_cast<const char*>(found.data()), array = found;
    return wide || dtype_of(found).is(py::dtype::of<float>());
  }

  template <typename Source, typename T>
  static void copy(const char* from, Py_ssize_t step, int64_t count, T* to) {
    for (int64_t i = 0; i < count; ++i) {
      Source value;
      memcpy(&value, from + i * step, sizeof value);
      to[2 * i] = T(value);
    }
  }

  // Fills every other element of `to`.
  template <typename T>
  void interleave(int64_t first, int64_t count, T* to) const {
    wide ? copy<double>(data + first * step, step, count, to) : copy<float>(data + first * step, step, count, to);
  }
};

template <typename T>
py::object measure_bounds(const Bound (&bounds)[4], Py_ssize_t size, Measure measure) {
  constexpr int64_t kBlock = 512;
  py::array result = new_array(py::dtype::of<T>(), {size >= 0, {size}});
  T *out = static_cast<T*>(result.mutable_data()), spans[2][2 * kBlock];
  // Many spans against one, whose starts and ends are the columns of one table, need no copy.
  const Bound &start = bounds[0], &end = bounds[1];
  if (start.step == 2 * sizeof(T) && end.step == start.step && end.data == start.data + sizeof(T) &&
      start.wide == (sizeof(T) == 8) && end.wide == start.wide && !bounds[2].step && !bounds[3].step &&
      reinterpret_cast<uintptr_t>(start.data) % sizeof(T) == 0) {
    bounds[2].interleave(0, 1, spans[1]), bounds[3].interleave(0, 1, spans[1] + 1);
    cpu::dispatch(IouArgs<T>{reinterpret_cast<const T*>(start.data), spans[1], out, 1, size, 1, measure, false}, 1);
    return std::move(result);
  }
  for (int64_t first = 0, total = size < 0 ? 1 : size; first < total; first += kBlock) {
    const int64_t count = lesser(kBlock, total - first);
    for (int i = 0; i < 4; ++i) {
      if (first == 0 || bounds[i].step) bounds[i].interleave(first, count, spans[i / 2] + i % 2);
    }
    cpu::dispatch(IouArgs<T>{spans[0], spans[1], out + first, 1, count, count, measure, true}, 1);
  }
  return size < 0 ? py::object(result[py::tuple()]) : py::object(result);
}

// elementwise(measure, start, end, other_start, other_end), broadcast and typed as NumPy would.
inline PyObject* elementwise(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
  return guarded([&]() -> py::object {
    if (count != 5 || !direct_on_cpu) return py::none();
    const auto measure = static_cast<Measure>(py::handle(arguments[0]).cast<int>());
    Bound bounds[4];
    Py_ssize_t size = -1;
    bool narrow = false, wide_axis = false, wide_scalar = false;
    for (Bound& bound : bounds) {
      if (!bound.read(*++arguments)) return py::none();
      if (bound.size >= 0 && (size < 0 || size == 1)) size = bound.size;
      if (bound.size >= 0 && bound.size != 1 && bound.size != size) return py::none();
      if (bound.array) (!bound.wide ? narrow : bound.size >= 0 ? wide_axis : wide_scalar) = true;
    }
    // Whether a float64 scalar widens a float32 array depends on NumPy's version.
    if (measure == Measure::kIouAndUnion || (narrow && wide_scalar && !wide_axis)) return py::none();
    return narrow && !wide_axis ? measure_bounds<float>(bounds, size, measure)
                                : measure_bounds<double>(bounds, size, measure);
  });
}

inline void bind_containers(py::module_ module) {
  module.attr("table") = fast_function<table>("table");
  module.attr("elementwise") = fast_function<elementwise>("elementwise");
}

}  // namespace openvmr::python
