if(NOT SDPA_HAVE_CUDA)
  return()
endif()

sdpa_unit_test(hopper_test SOURCES cute/layouts.cpp cute/layouts_test.cpp $<TARGET_OBJECTS:cuda_flash>
  LIBRARIES sdpa_cuda_efficient sdpa_cute sdpa_ptx mock_cuda fmt::fmt ${CMAKE_DL_LIBS})
# These include headers with device code.
set_source_files_properties(dispatch_test.cpp cute/layouts_test.cpp PROPERTIES LANGUAGE CUDA)
set_target_properties(hopper_test PROPERTIES CUDA_ARCHITECTURES 90a-virtual)
target_compile_options(hopper_test PRIVATE -Wno-psabi)

# The checks that guard the kernels' build must reject a kernel with each fault.
set(strict_ptxas "${PROJECT_SOURCE_DIR}/kernels/cuda/strict-ptxas")
foreach(fault IN ITEMS "Spills=error *: Registers are spilled" "Serialises=serialized.*gave up")
  string(REPLACE "=" ";" fault "${fault}")
  list(POP_FRONT fault name)
  add_test(NAME HopperBuild.RejectsAKernelThat${name}
    COMMAND "${strict_ptxas}" "${CMAKE_CUDA_COMPILER}" -std=c++20 -cubin -o faulty_${name}.cubin -D${name}
      -gencode=arch=compute_90a,code=sm_90a "${CMAKE_CURRENT_SOURCE_DIR}/faulty_kernels.cu")
  set_tests_properties(HopperBuild.RejectsAKernelThat${name} PROPERTIES PASS_REGULAR_EXPRESSION "${fault}")
endforeach()
