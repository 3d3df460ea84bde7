# Two more builds of openvmr_ext._C, in which the emulator stands in for CUDA. builds.py runs this.
#   race_checked  the CUDA kernels under emulator/race_check.cpp
#   sanitized     the CUDA and CPU kernels under ASan and UBSan, without OpenMP, so on the threads that macOS gets
cmake_minimum_required(VERSION 3.24)
project(openvmr_native_tests LANGUAGES CXX)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

set(csrc ${CMAKE_CURRENT_SOURCE_DIR}/../../csrc)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
include_directories(${csrc} emulator)
add_compile_options(-g1 -Wall -Wno-missing-braces -Wno-unknown-pragmas -ffp-contract=off)
include(${csrc}/cpu/kernels.cmake)

file(GLOB cuda_sources CONFIGURE_DEPENDS ${csrc}/cuda/*.cu)
set_source_files_properties(${cuda_sources} faulty_kernels.cu PROPERTIES LANGUAGE CXX)

add_library(emulator OBJECT emulator/scheduler.cpp emulator/race_check.cpp)
target_compile_options(emulator PRIVATE -O2 -fcf-protection=none)

add_library(race_checked_kernels OBJECT ${cuda_sources} faulty_kernels.cu)
target_compile_options(race_checked_kernels PRIVATE -O1 -fsanitize=thread --param=tsan-instrument-func-entry-exit=0)

function(add_emulated_module name bindings)
  add_library(${name} MODULE ${bindings})
  target_compile_definitions(${name} PRIVATE OPENVMR_CUDA)
  target_link_libraries(${name} PRIVATE pybind11::module emulator ${name}_kernels ${CMAKE_DL_LIBS})
endfunction()
add_emulated_module(race_checked cuda_only_module.cpp)

set(sanitize -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
add_compile_options(-O1 ${sanitize})
add_link_options(${sanitize})
add_library(sanitized_kernels OBJECT ${cuda_sources})
add_emulated_module(sanitized ${csrc}/module.cpp)
openvmr_add_cpu_kernels(sanitized)
