// Decides which files of a repository make up the model that was asked for.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "hub/hub.h"
#include "hub/listing.h"
#include "hub/names.h"

namespace quern::hub {

constexpr std::string_view kConfigFile = "config.json";
constexpr std::string_view kTokenizerFile = "tokenizer.json";
constexpr std::string_view kWorldVocabularyFile = "rwkv_vocab_v20230424.txt";  // RWKV's, in place of that

struct Selection {
    std::string gguf;             ///< The path of the file to open. Empty if the model is the whole folder.
    std::vector<RepoFile> files;  ///< The weights come last.

    std::filesystem::path path_in(const std::filesystem::path& snapshot) const {
        return gguf.empty() ? snapshot : snapshot / gguf;
    }
};

/// Gives the content of a small file that the choice depends on, such as the index of a sharded model.
using FileReader = std::function<std::string(const RepoFile&)>;

/// With no QUANT, safetensors go before GGUF. Throws if the repository does not hold such a model.
Selection select_files(const Listing& listing, const HubName& name, Need need, const FileReader& read);

uint64_t total_bytes(const std::vector<RepoFile>& files);

}  // namespace quern::hub
