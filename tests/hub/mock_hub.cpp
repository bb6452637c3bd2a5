#include "hub/mock_hub.h"

#include <openssl/sha.h>

#include <array>
#include <random>

namespace quern::test {

namespace fs = std::filesystem;

namespace {

template <size_t kBytes>
std::string hex_digest(unsigned char* (*hash)(const unsigned char*, size_t, unsigned char*), const std::string& bytes) {
    std::array<unsigned char, kBytes> digest{};
    hash(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data());
    std::string hex;
    for (const unsigned char byte : digest) hex += fmt::format("{:02x}", byte);
    return hex;
}

std::string sha256(const std::string& bytes) { return hex_digest<SHA256_DIGEST_LENGTH>(SHA256, bytes); }

std::string tree_entry(const std::string& path, const std::string& bytes) {
    const bool is_large = path.ends_with(".gguf") || path.ends_with(".safetensors") || path.ends_with(".bin");
    const std::string in_git = is_large ? "pointer to " + sha256(bytes) : bytes;
    return fmt::format(R"({{"type": "file", "path": "{}", "size": {}, "oid": "{}"{}}})", path, bytes.size(),
                       hex_digest<SHA_DIGEST_LENGTH>(SHA1, fmt::format("blob {}{}{}", in_git.size(), '\0', in_git)),
                       is_large ? fmt::format(R"(, "lfs": {{"oid": "{}"}})", sha256(bytes)) : "");
}

std::string unescape(std::string text) {
    for (size_t at = text.find('%'); at != std::string::npos; at = text.find('%', at + 1)) {
        text.replace(at, 3, 1, static_cast<char>(std::stoi(text.substr(at + 1, 2), nullptr, 16)));
    }
    return text;
}

Response ranged(const std::string& bytes, const std::string& range) {
    if (range.empty()) return {.body = bytes};
    const size_t first = std::stoul(range.substr(range.find('=') + 1));
    const size_t last = range.ends_with('-') ? bytes.size() - 1 : std::stoul(range.substr(range.find('-') + 1));
    if (first >= bytes.size()) return {.status = 416};
    return {206,
            bytes.substr(first, last - first + 1),
            {{"Content-Range", fmt::format("bytes {}-{}/{}", first, last, bytes.size())}}};
}

template <class T>
std::string raw(T value) {
    return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

std::string gguf_string_entry(const std::string& key, const std::string& value) {
    constexpr uint32_t kStringType = 8;
    return raw<uint64_t>(key.size()) + key + raw(kStringType) + raw<uint64_t>(value.size()) + value;
}

}  // namespace

std::string filler(size_t size, unsigned seed) {
    std::minstd_rand random(seed);
    std::string bytes(size, '\0');
    for (char& byte : bytes) byte = static_cast<char>(random() >> 8);
    return bytes;
}

std::string gguf_file(const std::string& architecture, const std::string& payload, const std::string& comment) {
    return "GGUF" + raw<uint32_t>(3) + raw<uint64_t>(0) + raw<uint64_t>(2) +
           gguf_string_entry("general.description", comment) + gguf_string_entry("general.architecture", architecture) +
           payload;
}

HubTest::HubTest() {
    variables = {{"HOME", scratch.path() / "home"}, {"HF_HOME", scratch.path() / "hf"}, {"HF_ENDPOINT", server.url()}};
    options.environment = [this](const std::string& name) {
        return variables.contains(name) ? std::optional(variables.at(name)) : std::nullopt;
    };
    options.check_family = [](const std::string& family) {
        if (family != "llama") fail("{} is not supported; use llama", family);
    };
    options.retry_delay = {};
    options.ollama_service_stores = {scratch.path() / "service"};
}

Response HubTest::tree_page(size_t first) const {
    Response page{.body = R"([{"type": "directory", "path": "folder", "size": 0})"};
    size_t index = 0;
    for (const auto& [path, bytes] : files) {
        if (index >= first && index < first + page_size) page.body += ", " + tree_entry(path, bytes);
        ++index;
    }
    page.body += "]";
    if (first + page_size < files.size()) {
        page.headers["Link"] = fmt::format(R"(<{}/api/models/acme/tiny/tree/{}?recursive=true&cursor={}>; rel="next")",
                                           server.url(), commit, first + page_size);
    }
    return page;
}

Response HubTest::answer(const Request& request) const {
    const std::string& target = request.target;
    if (target == "/api/models/acme/tiny/revision/main") return {.body = fmt::format(R"({{"sha": "{}"}})", commit)};
    if (target.starts_with(fmt::format("/api/models/acme/tiny/tree/{}?recursive=true", commit))) {
        return tree_page(target.ends_with("true") ? 0 : std::stoul(target.substr(target.rfind('=') + 1)));
    }
    const std::string prefix = fmt::format("/acme/tiny/resolve/{}/", commit);
    if (!target.starts_with(prefix)) return {401, "", {{"X-Error-Code", "RepoNotFound"}}};
    const auto file = files.find(unescape(target.substr(prefix.size())));
    return file == files.end() ? Response{.status = 404} : ranged(file->second, request.header("Range"));
}

void HubTest::tamper(const std::string& text, const std::function<void(Response&)>& change) {
    handler = [this, text, change](const Request& request) {
        Response response = answer(request);
        if (request.target.find(text) != std::string::npos) change(response);
        return response;
    };
}

fs::path HubTest::partial_blob(const std::string& path) const {
    return repo_folder() / "blobs" / (sha256(files.at(path)) + ".incomplete");
}

std::vector<std::string> HubTest::snapshot_files() const {
    std::vector<std::string> paths;
    for (const auto& entry : fs::recursive_directory_iterator(snapshot())) {
        if (!entry.is_directory()) paths.push_back(entry.path().lexically_relative(snapshot()));
    }
    std::ranges::sort(paths);
    return paths;
}

std::vector<std::string> HubTest::listed_names() const {
    std::vector<std::string> names;
    for (const hub::StoredModel& model : hub::list(options)) names.push_back(model.name);
    return names;
}

}  // namespace quern::test
