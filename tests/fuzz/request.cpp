// The input's parts are a path, and the body that is posted to it. Routes are called directly, and reply into a
// socket pair.
#include <sys/socket.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "checkpoint/random_weights.h"
#include "fuzz/harness.h"
#include "server/api/routes.h"

namespace quern::fuzz {

namespace {

using namespace server;

constexpr size_t kMemory = 64 << 20;

/// A tiny model, widened to a tokenizer's vocabulary.
ServedModel serve(const std::string& name, const std::filesystem::path& model, const std::filesystem::path& tokenizer,
                  const std::string& chat_template) {
    const std::filesystem::path& folder = empty_folder();
    std::filesystem::copy("tests/data/tokenizers" / tokenizer, folder);
    Json config = read_json_object("tests/data" / model / "config.json");
    config["vocab_size"] = Tokenizer::from_folder(folder).size();
    config["max_position_embeddings"] = 640;
    write_file(folder / "config.json", config.dump());
    Checkpoint checkpoint = with_random_weights(folder, TensorType::F32);
    Model traced = Model::trace(checkpoint);
    traced.add_features(true);
    checkpoint.tensors["listed"] = checkpoint.make_tensor("listed", {1});
    EngineOptions options;
    options.threads = 1;
    options.memory = kMemory;
    ServedModel served(checkpoint, std::make_shared<const LoadableModel>(std::move(traced), options), chat_template);
    served.name = name;
    served.seed = 1;
    served.max_tokens = 3;
    return served;
}

struct Server {
    Server() {
        models.push_back(serve("chat", "models/llama", "llama3", "chatml"));
        models.push_back(serve("ranker", "encoders/bert_ranker", "bert", ""));
        scheduler.emplace(LoadableModels{models[0].loadable, models[1].loadable},
                          SchedulerOptions{.memory = kMemory, .parallel = 4, .queue = 4});
        for (const auto more :
             {anthropic_routes, openai_routes, responses_routes, ollama_routes, embedding_routes, llama_cpp_routes})
            std::ranges::copy(more(), std::back_inserter(routes));
    }

    std::vector<ServedModel> models;
    std::optional<SchedulerThread> scheduler;
    std::vector<Route> routes;
};

Inputs seeds() {
    Inputs inputs;
    for (const Json& request : parse_json(read_file("tests/fuzz/requests.json"), "the seeds"))
        inputs.push_back(join_parts({request[0], request[1].dump()}));
    return inputs;
}

void run(std::string_view input) {
    static Server shared;
    HttpRequest request;
    request.path = take_part(input);
    request.body = take_part(input);
    const auto route = std::ranges::find_if(
        shared.routes, [&](const Route& each) { return each.method == "POST" && each.path == request.path; });
    if (route == shared.routes.end()) fail("there is no such route");

    std::array<int, 2> ends{};
    require(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0, "there is a socket pair");
    const Bell closing;
    // With no patience, a reply that fills the pair ends as if its client had gone.
    Connection connection(Socket(FileDescriptor{ends[0]}), {.timeout = {}}, closing);
    const FileDescriptor client(ends[1]);
    Service service{shared.models, *shared.scheduler, 4, std::chrono::hours(1)};
    Call call(service, connection, request, *route->dialect);
    try {
        route->answer(call);
    } catch (const Disconnected&) {
        return;
    } catch (const HttpError& error) {
        require(error.status != 500, fmt::format("this is no bug: {}", error.what()));
        succeeds([&] { call.send_error(error); });
        throw;
    }
    require(connection.status() == 200, "a route replies or throws");
    ::shutdown(ends[0], SHUT_WR);
    const std::string reply = read_all(client.get(), "the reply");
    Json(reply).dump();  // which throws for anything but UTF-8
    require(connection.is_streaming() || Json::accept(reply.substr(reply.find("\r\n\r\n"))), "a reply is JSON");
}

}  // namespace

const Target kRequest{"request", seeds, run};

}  // namespace quern::fuzz
