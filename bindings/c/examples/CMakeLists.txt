cmake_minimum_required(VERSION 3.18)
# cluster_load needs sm_90 or later.
set(CMAKE_CUDA_ARCHITECTURES 90 CACHE STRING "The GPUs to compile for")
project(kerngraph_examples C CXX CUDA)
set(CMAKE_CUDA_STANDARD 17)

find_package(kerngraph 0.1 REQUIRED)
find_package(CUDAToolkit REQUIRED)

foreach(source first.c time_kernel.cu nest_solver.cu host_choice.cu cluster_load.cu tuned_loop.cu
               relax.cu random_walk.cu)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE kerngraph::kerngraph)
endforeach()
target_link_libraries(nest_solver PRIVATE CUDA::cublas CUDA::cusolver)
target_compile_options(relax PRIVATE --extended-lambda)
