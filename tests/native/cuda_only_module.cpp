// The real bindings, without the time that the CPU kernels take to compile.
#include "module.cpp"

template <openvmr::cpu::Isa, typename Args>
void openvmr::cpu::run(const Args&, int) {
  throw std::logic_error("this module has no CPU kernels");
}
