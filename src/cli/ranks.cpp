#include "cli/ranks.h"

#include <unistd.h>

#include <csignal>

#include "backend/mpi/cluster.h"
#include "base/machine.h"
#include "base/signals.h"
#include "checkpoint/content_digest.h"
#include "cli/input_files.h"
#include "cli/open_model.h"
#include "cli/terminal.h"

namespace quern::cli {

namespace {

/// Ranks compare about this much of their files, which takes a moment even from a cold disk.
constexpr size_t kComparedBytes = size_t{512} << 20;

std::unique_ptr<mpi::Network> join() {
    mpi::NetworkOptions options{[](const std::string& reason) { note("quern: " + reason); }};
    if (const std::optional<std::string> text = process_environment("QUERN_RANK_TIMEOUT")) {
        options.patience = parse_number<double>(*text).value_or(0);
        if (!(options.patience >= 1)) fail("QUERN_RANK_TIMEOUT is {}; set it to 1 second or more", quote(*text));
    }
    const DeferredSignals for_the_networks_threads({SIGINT, SIGTERM});
    return mpi::join_with_mpi(std::move(options));
}

/// A launcher passes a signal to every rank. The others then stay a little, for rank 0 to finish and dismiss them.
void linger_on_signals() {
    for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { ::alarm(3); });
}

/// A host's ranks share the cores that their launcher has there.
int threads_for(const mpi::Place& place) {
    const int part = std::max(parents_thread_count() / place.ranks_on_host, 1);
    if (place.rank == 0 && default_thread_count() < part)
        note("quern: the launcher has bound this rank to few of its host's cores; give mpirun --bind-to none");
    return std::min(default_thread_count(), part);
}

Checkpoint open_own_copy(const Arguments& arguments) {
    return arguments.random_weights ? open_random_model(arguments.model, arguments.random_weights_as)
                                    : open_as_stored(arguments);
}

mpi::RankSetup::Opened open_rank(const Arguments& arguments, const mpi::Place& place) {
    const EngineOptions& engine = arguments.engine;
    CpuOptions cpu{engine.threads, engine.instruction_set};
    cpu.locks_weights = engine.locks_weights;
    const Digest content = content_of(sampled_digest(open_own_copy(arguments), kComparedBytes), arguments);
    return {{cpu, arguments.devices.choose_for_rank(place.rank_on_host)},
            digest_of(content, std::string(QUERN_VERSION)),
            engine.memory};
}

Graph trace_as_told(const Arguments& arguments, const mpi::ShareRecipe& recipe) {
    const Checkpoint checkpoint = arguments.quant.apply(open_own_copy(arguments));
    Model model = arguments.adapters.trace(checkpoint);
    if (recipe.has_predictor) arguments.draft.apply(model, checkpoint);
    if (recipe.has_features) model.add_features(/*keeps_logits=*/true);
    return std::move(model.graph);
}

}  // namespace

void run_on_ranks(Arguments arguments) {
    const std::optional<mpi::Split> split = arguments.devices.split();
    if (!split || !mpi::is_one_of_several_ranks(process_environment)) {
        if (split == mpi::Split::Tensor && !process_environment("OMPI_COMM_WORLD_SIZE"))
            note("quern: --split tensor divides a model among ranks, and there is one; start several with mpirun");
        return arguments.command(arguments);
    }
    if (!arguments.can_use_ranks) fail("only run, serve, bench and logits work on several ranks; start this one alone");

    const std::unique_ptr<mpi::Network> network = join();
    const mpi::Place& place = network->place();
    if (place.ranks == 1)
        fail(
            "MPI does not see the other ranks; use the launcher of the MPI that quern was built with, or srun "
            "--mpi=pmix");
    if (arguments.engine.threads <= 0) arguments.engine.threads = threads_for(place);
    mpi::RankSetup setup{[&] { return open_rank(arguments, place); },
                         [&](const mpi::ShareRecipe& recipe) { return trace_as_told(arguments, recipe); }};
    if (place.rank != 0) {
        linger_on_signals();
        return mpi::Worker(*network, std::move(setup)).serve();
    }
    mpi::Cluster cluster(*network, std::move(setup), *split, arguments.devices.shares());
    arguments.engine.cluster = &cluster;
    arguments.command(arguments);
}

}  // namespace quern::cli
