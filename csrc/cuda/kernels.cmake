# Included once nvcc has been found. A GPU is not needed.

# The architectures of TORCH_CUDA_ARCH_LIST that this nvcc knows, or else our own. The newest also gets PTX, which the
# driver compiles for later GPUs.
function(openvmr_cuda_architectures result)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known)
  string(REGEX MATCHALL "[0-9]+" known "${known}")
  string(REPLACE "." "" requested "$ENV{TORCH_CUDA_ARCH_LIST}")
  foreach(wish "${requested}" "75 80 90")
    string(REGEX MATCHALL "[0-9]+" wish "${wish}")
    set(chosen)
    foreach(architecture IN LISTS known)
      if(architecture IN_LIST wish)
        list(APPEND chosen ${architecture}-real)
      endif()
    endforeach()
    if(chosen)
      list(SORT chosen COMPARE NATURAL)
      string(REGEX REPLACE "-real$" "" chosen "${chosen}")
      set(${result} "${chosen}" PARENT_SCOPE)
      return()
    endif()
  endforeach()
endfunction()

openvmr_cuda_architectures(CMAKE_CUDA_ARCHITECTURES)
enable_language(CUDA)
message(STATUS "Building the CUDA kernels for ${CMAKE_CUDA_ARCHITECTURES}")

function(openvmr_add_cuda_kernels target)
  file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/*.cu)
  target_sources(${target} PRIVATE ${sources})
  target_compile_definitions(${target} PRIVATE OPENVMR_CUDA)
  # Only the flow may fuse a multiply with an add: the other ops must round exactly as their twins do.
  list(FILTER sources EXCLUDE REGEX "/flow[^/]*$")
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS --fmad=false)
  set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}")
  # A private, static runtime: the module imports with no driver, and keeps clear of torch's own runtime.
  set_target_properties(${target} PROPERTIES CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Static CUDA_VISIBILITY_PRESET hidden)
  target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL)
endfunction()
