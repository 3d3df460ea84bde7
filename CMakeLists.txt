# Builds openvmr_ext._C, which neither includes nor links torch. setup.py runs this.
cmake_minimum_required(VERSION 3.24)
project(openvmr LANGUAGES NONE)

# Forget a compiler that was not found last time, so that installing it and rebuilding brings its kernels.
foreach(language CXX CUDA)
  if(NOT CMAKE_${language}_COMPILER)
    unset(CMAKE_${language}_COMPILER CACHE)
  endif()
endforeach()

include(CheckLanguage)
check_language(CXX)
if(CMAKE_CXX_COMPILER)
  enable_language(CXX)
endif()
if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang" OR MSVC OR WIN32)
  message(WARNING "Found no GCC or Clang, so no kernels are built: the ops will run in plain torch.")
  return()
endif()
find_package(Python COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(WARNING "Found no Python headers (python3-dev), so no kernels are built: the ops will run in plain torch.")
  return()
endif()
find_package(pybind11 CONFIG REQUIRED)
if(NOT APPLE)  # there, a second OpenMP runtime beside torch's own aborts the process
  find_package(OpenMP COMPONENTS CXX)
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
include_directories(csrc)
# The bindings fill nested structs from one flat list of fields.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wno-missing-braces>")

include(csrc/cpu/kernels.cmake)
pybind11_add_module(_C NO_EXTRAS csrc/module.cpp)
openvmr_add_cpu_kernels(_C)

if(NOT "$ENV{OPENVMR_CUDA}" STREQUAL "0")
  check_language(CUDA)
endif()
if(CMAKE_CUDA_COMPILER AND NOT "$ENV{OPENVMR_CUDA}" STREQUAL "0")
  include(csrc/cuda/kernels.cmake)
  openvmr_add_cuda_kernels(_C)
endif()
