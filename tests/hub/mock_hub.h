#pragma once

#include <gmock/gmock.h>

#include <optional>

#include "hub/hub.h"
#include "hub/mock_server.h"
#include "support/errors.h"
#include "support/scratch_folder.h"

namespace quern::test {

/// Bytes with no short period, so that any misplaced piece changes them.
std::string filler(size_t size, unsigned seed = 1);

/// A GGUF header with no tensors, followed by `payload`. A long `comment` goes before the architecture.
std::string gguf_file(const std::string& architecture, const std::string& payload, const std::string& comment = "");

/// A hub with the one repository acme/tiny, an empty cache, and options that lead to both.
class HubTest : public testing::Test {
protected:
    HubTest();

    /// What a faultless hub would say.
    Response answer(const Request& request) const;
    /// Lets `change` edit the answers to targets that contain `text`.
    void tamper(const std::string& text, const std::function<void(Response&)>& change);

    std::filesystem::path locate(const std::string& model = "acme/tiny", hub::Need need = hub::Need::Everything) const {
        return hub::locate(model, need, options);
    }
    std::filesystem::path repo_folder() const { return scratch.path() / "hf/hub/models--acme--tiny"; }
    std::filesystem::path snapshot() const { return repo_folder() / "snapshots" / commit; }
    std::filesystem::path partial_blob(const std::string& path) const;
    std::vector<std::string> snapshot_files() const;
    std::vector<std::string> listed_names() const;

    /// Those that end in .gguf, .safetensors or .bin are in large-file storage.
    std::map<std::string, std::string> files = {{"config.json", R"({"model_type": "llama"})"},
                                                {"tokenizer.json", "hello\n"},
                                                {"model.safetensors", filler(300'000)}};
    std::string commit = std::string(40, 'a');
    size_t page_size = 1000;
    MockServer::Handler handler = [this](const Request& request) { return answer(request); };

    ScratchFolder scratch;
    std::map<std::string, std::string> variables;
    hub::Options options;
    MockServer server{[this](const Request& request) { return handler(request); }};

private:
    Response tree_page(size_t first) const;
};

}  // namespace quern::test
