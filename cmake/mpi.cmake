# src/backend/mpi/library is the only folder that needs MPI. It becomes libquern_mpi.so, which the program opens only
# when it runs on several ranks.

file(GLOB rank_sources CONFIGURE_DEPENDS src/backend/mpi/*.cpp)
add_library(quern_ranks STATIC ${rank_sources})
target_link_libraries(quern_ranks PUBLIC quern_cuda ${CMAKE_DL_LIBS})
quern_warnings(quern_ranks)

if(QUERN_MPI AND NOT QUERN_SANITIZE)
    set(MPI_CXX_SKIP_MPICXX ON)
    find_package(MPI QUIET COMPONENTS CXX)
endif()
if(MPI_CXX_FOUND)
    add_library(quern_mpi MODULE src/backend/mpi/library/mpi_calls.cpp)
    target_include_directories(quern_mpi PRIVATE src)
    target_link_libraries(quern_mpi PRIVATE MPI::MPI_CXX)
    quern_warnings(quern_mpi)
endif()
