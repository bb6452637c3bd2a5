#include "hub/download.h"

#include <algorithm>
#include <span>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/files.h"
#include "checkpoint/folder_quantization.h"
#include "checkpoint/gguf.h"
#include "checkpoint/gguf_forms.h"
#include "hub/blob.h"
#include "hub/http.h"
#include "hub/selection.h"

namespace quern::hub {

namespace fs = std::filesystem;

namespace {

constexpr int kMaxListingPages = 1000;
constexpr uint64_t kLargestDescription = uint64_t{256} << 20;  // of config.json, an index, or a GGUF header
constexpr uint64_t kFirstPeekBytes = uint64_t{64} << 10;

class Download {
public:
    Download(const HubName& name, const RepoCache& cache, const Options& options)
        : name_(name),
          cache_(cache),
          options_(options),
          http_(read_network_settings(options.environment), options.retry_delay) {}

    fs::path run(Need need) {
        try {
            read_listing();
            const Selection selection =
                select_files(listing_, name_, need, [&](const RepoFile& file) { return read_whole(file); });
            if (need == Need::Everything && options_.check_family)
                selection.gguf.empty() ? check_folder() : check_gguf(selection.files[0]);
            cache_.prepare(commit_, listing_);
            fetch(selection.files);
            cache_.publish(commit_, listing_);
            return selection.path_in(cache_.snapshot(commit_));
        } catch (const Refusal& refusal) {
            explain(refusal);
            throw;
        }
    }

private:
    std::string url_of(const RepoFile& file) const {
        return fmt::format("{}/{}/resolve/{}/{}", http_.settings().endpoint, name_.repo, commit_,
                           escape_url_path(file.path));
    }

    // Every request after the first names the commit, so a push in between cannot mix two revisions.
    void read_listing() {
        const std::string api = fmt::format("{}/api/models/{}", http_.settings().endpoint, name_.repo);
        commit_ = parse_commit(http_.get(api + "/revision/main", name_.repo).body, name_.repo);
        std::optional<std::string> url = fmt::format("{}/tree/{}?recursive=true", api, commit_);
        for (int pages = 0; url; ++pages) {
            if (pages == kMaxListingPages) fail("the list of files in {} does not end; check HF_ENDPOINT", name_.repo);
            const HttpClient::Page page = http_.get(*url, name_.repo);
            if (!parse_tree_page(page.body, name_.repo, listing_)) fail_gated();
            url = page.next_url;
        }
    }

    /// Where the content already is. Without symbolic links, huggingface_hub keeps it in the snapshot itself.
    std::optional<fs::path> local_copy(const RepoFile& file) const {
        if (cache_.has_blob(file)) return cache_.blob(file);
        if (cache_.has_file(commit_, file)) return cache_.snapshot(commit_) / file.path;
        return std::nullopt;
    }

    std::string read_whole(const RepoFile& file) {
        if (file.size > kLargestDescription) {
            fail("{} of {} has {} bytes, too many to be genuine; use another repository", file.path, name_.repo,
                 file.size);
        }
        if (!local_copy(file)) {
            cache_.prepare(commit_, listing_);
            download_blob(http_, url_of(file), file, cache_, [](uint64_t) {});
        }
        return read_file(local_copy(file).value_or(cache_.blob(file)));
    }

    void check_folder() {
        const std::string config = read_whole(listing_.find(kConfigFile)->second);
        const std::string family = parse_model_type(config, name_.repo);
        const Metadata settings = Metadata::from_json_text(config, fmt::format("{} of {}", kConfigFile, name_.repo));
        try {
            options_.check_family(family);
        } catch (const Error&) {
            // A model with towers that are not supported still runs for text.
            const auto text_family = settings.find<std::string>("text_config.model_type");
            if (!text_family) throw;
            options_.check_family(*text_family);
        }
        require_known_quantization(settings);
    }

    void check_gguf(const RepoFile& file) {
        if (const auto path = local_copy(file)) {
            return options_.check_family(read_gguf_metadata(*path).get<std::string>("general.architecture"));
        }
        std::string start;
        const auto peek = [&](auto find) {
            while (start.size() < std::min(file.size, kLargestDescription)) {
                const uint64_t end = std::min(file.size, std::max<uint64_t>(kFirstPeekBytes, start.size() * 8));
                http_.read(url_of(file), start.size(), end, file.size, file.path,
                           [&](std::string_view bytes) { start += bytes; });
                if (auto found = find(std::as_bytes(std::span(start)), file.path)) return *found;
            }
            if (start.size() < file.size) {
                fail("the header of {} of {} passes the limit of {} bytes; use another file", file.path, name_.repo,
                     kLargestDescription);
            }
            fail("{} of {} is corrupt: its header does not end; use another file", file.path, name_.repo);
        };
        // Writers put the architecture first, so one short read nearly always finds it. The tensors follow the
        // vocabulary.
        options_.check_family(peek(peek_gguf_architecture));
        auto tensors = peek_gguf_tensors(std::as_bytes(std::span(start)), file.path);
        for (const Tensor& tensor : tensors ? *tensors : peek(peek_gguf_tensors)) require_loadable(tensor, file.path);
    }

    void check_space(uint64_t needed) const {
        std::error_code unknown;
        const fs::space_info space = fs::space(cache_.folder(), unknown);
        // Some network file systems report zero for everything.
        if (unknown || space.capacity == 0 || needed <= space.available) return;
        fail("{} needs {} more, but the disk of {} has {} free; free some space or set HF_HOME to a larger disk",
             name_.repo, format_bytes_beside(needed, space.available), cache_.folder().parent_path().string(),
             format_bytes_beside(space.available, needed));
    }

    void fetch(const std::vector<RepoFile>& files) {
        Progress progress{.file = {}, .done = 0, .total = total_bytes(files)};
        std::vector<std::pair<RepoFile, uint64_t>> missing;  // each with how much of it `progress` counts
        for (const RepoFile& file : files) {
            const bool is_here = local_copy(file).has_value();
            const uint64_t counted = is_here ? file.size : std::min(file.size, size_or_zero(cache_.partial_blob(file)));
            progress.done += counted;
            if (!is_here) missing.emplace_back(file, counted);
        }
        check_space(progress.total - progress.done);
        for (const auto& [file, counted] : missing) {
            progress.file = file.path;
            const uint64_t of_others = progress.done - counted;
            uint64_t reported = UINT64_MAX;
            const auto report = [&, size = file.size](uint64_t bytes) {
                // The end is told once, also while another process is still verifying the file.
                if (std::exchange(reported, bytes) == size && bytes == size) return;
                progress.done = of_others + bytes;
                if (options_.on_progress) options_.on_progress(progress);
            };
            download_blob(http_, url_of(file), file, cache_, report);
            report(file.size);
        }
    }

    [[noreturn]] void fail_gated() const {
        fail("{} is gated; accept its terms at https://huggingface.co/{} and set HF_TOKEN to a token of that account",
             name_.repo, name_.repo);
    }

    /// Throws a better error where there is one.
    void explain(const Refusal& refusal) const {
        if (refusal.hub_code == "GatedRepo") fail_gated();
        const bool is_denied = refusal.status == 401 || refusal.status == 403;
        const bool has_token = !http_.settings().token.empty();
        if (commit_.empty() && (is_denied || refusal.status == 404)) {
            // To keep private repositories secret, the hub answers alike for those and for ones that do not exist.
            fail(
                "{} is no file or folder here, and no repository that the hub offers (HTTP {}); check the spelling, {}",
                name_.repo, refusal.status,
                has_token ? "and that the token in HF_TOKEN or from `hf auth login` is valid and may read it"
                          : "or set HF_TOKEN if it is private");
        }
        if (is_denied) {
            fail(
                "the hub denies access to the files of {} (HTTP {}); if it is gated, accept its terms, and set "
                "HF_TOKEN to a token that may read it",
                name_.repo, refusal.status);
        }
    }

    const HubName& name_;
    const RepoCache& cache_;
    const Options& options_;
    HttpClient http_;
    std::string commit_;
    Listing listing_;
};

}  // namespace

fs::path download_model(const HubName& name, Need need, const RepoCache& cache, const Options& options) {
    return Download(name, cache, options).run(need);
}

}  // namespace quern::hub
