# Compiles the CPU kernels once for each instruction set, and links them all into `target`.
function(openvmr_add_cpu_kernels target)
  file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/*.cpp)
  file(GLOB flow_sources ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/flow*.cpp ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/quantize.cpp
       ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/attention.cpp)
  # Only these may fuse multiplies with adds: the other ops must round as their twins do.
  set_source_files_properties(${flow_sources} PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)

  set(isas kBaseline)
  include(CheckCXXSymbolExists)
  check_cxx_symbol_exists(__x86_64__ "" OPENVMR_X86)
  if(OPENVMR_X86)
    list(APPEND isas kAvx2 kAvx512)
    set(kAvx2_flags -mavx2 -mfma -mpopcnt)
    set(kAvx512_flags ${kAvx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
    target_compile_definitions(${target} PRIVATE OPENVMR_X86)
  endif()

  foreach(isa ${isas})
    add_library(${target}_${isa} OBJECT ${sources})
    target_compile_definitions(${target}_${isa} PRIVATE OPENVMR_ISA=${isa})
    target_compile_options(${target}_${isa} PRIVATE ${${isa}_flags} -ffp-contract=off -fno-trapping-math)
    target_link_libraries(${target}_${isa} PRIVATE $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX>)
    target_link_libraries(${target} PRIVATE ${target}_${isa})
  endforeach()
  target_link_libraries(${target} PRIVATE $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX>)
endfunction()
