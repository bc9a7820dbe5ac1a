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

# cg_ranks is built only where there are MPI and NCCL.
find_package(MPI COMPONENTS C)
find_library(NCCL nccl)
if(MPI_C_FOUND AND NCCL)
  add_executable(cg_ranks cg_ranks.cu)
  target_link_libraries(cg_ranks PRIVATE kerngraph::kerngraph MPI::MPI_C ${NCCL})
  # The program uses MPI's C interface, and Open MPI's header would also declare the C++ one.
  target_compile_definitions(cg_ranks PRIVATE OMPI_SKIP_MPICXX)
endif()
