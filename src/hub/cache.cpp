#include "hub/cache.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/files.h"
#include "hub/gguf_variants.h"
#include "hub/names.h"

namespace quern::hub {

namespace fs = std::filesystem;

namespace {

constexpr std::string_view kFolderPrefix = "models--";

/// Tells backup programs to pass over the folder. The first line is fixed by the Cache Directory Tagging standard.
constexpr std::string_view kCacheTag = "Signature: 8a477f597d28d172789f06886806bc55\n";

void write_file(const fs::path& path, std::string_view bytes) {
    fs::create_directories(path.parent_path());
    AtomicFile file(path);
    file.write(bytes);
    file.publish();
}

bool is_file_of_size(const fs::path& path, uint64_t size) {
    std::error_code missing;
    return fs::file_size(path, missing) == size && !missing;
}

/// Everything but folders, at any depth. Links are not followed.
std::vector<fs::path> entries_under(const fs::path& folder) {
    std::vector<fs::path> entries;
    std::error_code missing;
    for (const auto& entry : fs::recursive_directory_iterator(folder, missing)) {
        if (!fs::is_directory(entry.symlink_status())) entries.push_back(entry.path());
    }
    return entries;
}

uint64_t remove_entry(const fs::path& path) {
    const uint64_t bytes = fs::is_symlink(path) ? 0 : size_or_zero(path);
    fs::remove(path);
    return bytes;
}

}  // namespace

uint64_t size_or_zero(const fs::path& path) {
    std::error_code missing;
    const uint64_t size = fs::file_size(path, missing);
    return missing ? 0 : size;
}

RepoCache::RepoCache(fs::path root, const std::string& repo) : root_(std::move(root)) {
    const size_t slash = repo.find('/');
    folder_ = root_ / fmt::format("{}{}--{}", kFolderPrefix, repo.substr(0, slash), repo.substr(slash + 1));
}

std::vector<std::string> RepoCache::repos_in(const fs::path& root) {
    std::vector<std::string> repos;
    std::error_code missing;
    for (const auto& entry : fs::directory_iterator(root, missing)) {
        const std::string folder = entry.path().filename();
        const size_t start = kFolderPrefix.size();
        const size_t dashes = folder.find("--", start);
        if (!folder.starts_with(kFolderPrefix) || dashes == std::string::npos) continue;
        const std::string repo = fmt::format("{}/{}", folder.substr(start, dashes - start), folder.substr(dashes + 2));
        if (const auto name = parse_hub_name(repo); name && name->repo == repo) repos.push_back(repo);
    }
    std::ranges::sort(repos);
    return repos;
}

bool RepoCache::exists() const {
    std::error_code missing;
    return fs::is_directory(folder_, missing);
}

fs::path RepoCache::lock_file(const RepoFile& file) const {
    return root_ / ".locks" / folder_.filename() / (file.blob() + ".lock");
}

fs::path RepoCache::listing_file(const std::string& commit) const { return folder_ / "trees" / (commit + ".json"); }

std::optional<std::string> RepoCache::current_commit() const {
    const fs::path ref = folder_ / "refs/main";
    if (size_or_zero(ref) == 0) return std::nullopt;
    std::string commit = read_file(ref);
    commit.erase(commit.find_last_not_of("\r\n") + 1);
    return is_hash(commit, kSha1Digits) ? std::optional(commit) : std::nullopt;
}

std::vector<std::string> RepoCache::commits() const {
    std::vector<std::string> commits;
    std::error_code missing;
    for (const auto& entry : fs::directory_iterator(folder_ / "snapshots", missing)) {
        commits.push_back(entry.path().filename());
    }
    return commits;
}

std::optional<Listing> RepoCache::stored_listing(const std::string& commit) const {
    // huggingface_hub makes it readable by its owner alone.
    if (::access(listing_file(commit).c_str(), R_OK) != 0) return std::nullopt;
    return parse_stored_listing(read_file(listing_file(commit)));
}

Listing RepoCache::files_in(const std::string& commit) const {
    Listing listing;
    for (const fs::path& entry : entries_under(snapshot(commit))) {
        RepoFile file;
        file.path = entry.lexically_relative(snapshot(commit));
        file.size = size_or_zero(entry);
        if (has_file(commit, file)) listing.emplace(file.path, file);
    }
    return listing;
}

bool RepoCache::has_blob(const RepoFile& file) const { return is_file_of_size(blob(file), file.size); }

bool RepoCache::has_file(const std::string& commit, const RepoFile& file) const {
    return is_file_of_size(snapshot(commit) / file.path, file.size);
}

void RepoCache::prepare(const std::string& commit, const Listing& listing) const {
    fs::create_directories(folder_ / "blobs");
    fs::create_directories(snapshot(commit));
    if (!fs::exists(root_ / "CACHEDIR.TAG")) write_file(root_ / "CACHEDIR.TAG", kCacheTag);
    if (!stored_listing(commit)) write_file(listing_file(commit), format_stored_listing(listing));
}

void RepoCache::publish(const std::string& commit, const Listing& listing) const {
    for (const auto& [path, file] : listing) {
        if (!has_blob(file) || has_file(commit, file)) continue;
        const fs::path link = snapshot(commit) / path;
        fs::create_directories(link.parent_path());
        // Renaming replaces a broken link, and never leaves another process without the file.
        const fs::path temporary = link.parent_path() / fmt::format(".{}.{}.link", file.blob(), ::gettid());
        fs::remove(temporary);
        fs::create_symlink(blob(file).lexically_relative(link.parent_path()), temporary);
        fs::rename(temporary, link);
    }
    if (current_commit() != commit) write_file(folder_ / "refs/main", commit);
}

uint64_t RepoCache::remove_all() const {
    uint64_t bytes = 0;
    for (const fs::path& entry : entries_under(folder_)) {
        const bool is_content = entry.parent_path() != folder_ / "refs" && entry.parent_path() != folder_ / "trees";
        if (is_content) bytes += remove_entry(entry);
    }
    fs::remove_all(folder_);
    return bytes;
}

std::optional<uint64_t> RepoCache::remove_variant(const std::string& quant) const {
    std::vector<fs::path> doomed;
    std::set<fs::path> blobs;  // by file name, so that a link to anywhere else deletes nothing outside the cache
    for (const std::string& commit : commits()) {
        const auto variant = find_variant(gguf_variants(stored_listing(commit).value_or(files_in(commit))), quant);
        if (!variant) continue;
        for (const RepoFile& part : variant->parts) {
            const fs::path link = snapshot(commit) / part.path;
            if (fs::exists(fs::symlink_status(link))) doomed.push_back(link);
            if (fs::is_symlink(link)) blobs.insert(fs::read_symlink(link).filename());
            if (!part.blob().empty()) blobs.insert({part.blob(), partial_blob(part).filename()});
        }
    }
    bool keeps_files = false;
    for (const fs::path& entry : entries_under(folder_ / "snapshots")) {
        if (std::ranges::count(doomed, entry) > 0) continue;
        keeps_files = true;
        if (fs::is_symlink(entry)) blobs.erase(fs::read_symlink(entry).filename());
    }
    for (const fs::path& entry : entries_under(folder_ / "blobs")) {
        if (blobs.contains(entry.filename())) {
            doomed.push_back(entry);
        } else {
            keeps_files = true;
        }
    }
    if (doomed.empty()) return std::nullopt;
    if (!keeps_files) return remove_all();
    uint64_t bytes = 0;
    for (const fs::path& entry : doomed) bytes += remove_entry(entry);
    return bytes;
}

}  // namespace quern::hub
