#include <unistd.h>

#include <array>

#include "backend/mpi/network.h"

namespace quern::mpi {

bool is_one_of_several_ranks(const Environment& environment) {
    // Open MPI's, MPICH's and srun's. A batch script has SLURM_NTASKS too, but is no rank.
    for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
        if (const std::optional<std::string> ranks = environment(name)) return *ranks != "1";
    }
    return false;
}

std::string host_name() {
    std::array<char, 256> name{};
    ::gethostname(name.data(), name.size() - 1);
    return name.data();
}

std::string own_name(int rank) { return fmt::format("rank {} ({})", rank, host_name()); }

}  // namespace quern::mpi
