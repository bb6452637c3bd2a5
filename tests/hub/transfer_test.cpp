// Getting bytes across a network and onto a disk that both may fail.
#include <fcntl.h>
#include <sys/file.h>

#include <future>

#include "hub/mock_hub.h"

namespace quern::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;

class Transfer : public HubTest {
protected:
    bool weights_arrive() const { return read_file(locate() / "model.safetensors") == files.at("model.safetensors"); }

    std::vector<std::string> weight_ranges() const {
        std::vector<std::string> ranges;
        for (const Request& request : server.requests("model.safetensors")) ranges.push_back(request.header("Range"));
        return ranges;
    }

    void edit_tree(const std::string& from, const std::string& to) {
        tamper("/tree/", [=](Response& page) { page.body.replace(page.body.find(from), from.size(), to); });
    }
};

TEST_F(Transfer, ReportsProgressOverTheWholeModel) {
    std::vector<hub::Progress> reports;
    options.on_progress = [&](const hub::Progress& progress) { reports.push_back(progress); };
    locate();
    ASSERT_GE(reports.size(), 2);
    EXPECT_TRUE(std::ranges::is_sorted(reports, {}, &hub::Progress::done));
    EXPECT_EQ(reports.front().total, 300'029);
    EXPECT_EQ(reports.back().done, 300'029);
    EXPECT_EQ(std::ranges::count(reports, 300'029U, &hub::Progress::done), 1);
    EXPECT_EQ(reports.back().file, "model.safetensors");
}

TEST_F(Transfer, ResumesAfterEachDroppedConnection) {
    tamper("model.safetensors", [](Response& response) { response.cut_after = 40'000; });
    EXPECT_TRUE(weights_arrive());
    ASSERT_THAT(weight_ranges(), SizeIs(8));
    EXPECT_EQ(weight_ranges().back(), "bytes=280000-");
}

TEST_F(Transfer, ResumesAfterAnInterruptedRun) {
    tamper("model.safetensors", [](Response& response) { response.cut_after = 200'000; });
    options.on_progress = [&](const hub::Progress& progress) {
        if (progress.done > 1000) fail("interrupted");
    };
    EXPECT_ERROR(locate(), "interrupted");
    const uint64_t kept = fs::file_size(partial_blob("model.safetensors"));
    EXPECT_THAT(listed_names(), IsEmpty());
    EXPECT_FALSE(fs::exists(snapshot() / "model.safetensors"));

    options.on_progress = nullptr;
    EXPECT_TRUE(weights_arrive());
    EXPECT_EQ(weight_ranges().at(1), fmt::format("bytes={}-", kept));
}

TEST_F(Transfer, ResumesFromAServerThatIgnoresRanges) {
    scratch.write(partial_blob("model.safetensors"), files["model.safetensors"].substr(0, 70'001));
    tamper("model.safetensors", [&](Response& response) { response = {.body = files.at("model.safetensors")}; });
    EXPECT_TRUE(weights_arrive());
    EXPECT_THAT(weight_ranges(), ElementsAre("bytes=70001-"));
}

TEST_F(Transfer, VerifiesAWholePartialFileWithoutARequest) {
    scratch.write(partial_blob("model.safetensors"), files["model.safetensors"]);
    EXPECT_TRUE(weights_arrive());
    EXPECT_THAT(weight_ranges(), IsEmpty());
}

TEST_F(Transfer, StartsAgainIfTheResumedBytesWereWrong) {
    scratch.write(partial_blob("model.safetensors"), "junk");
    EXPECT_TRUE(weights_arrive());
    EXPECT_THAT(weight_ranges(), ElementsAre("bytes=4-", ""));
}

TEST_F(Transfer, StartsAgainIfThePartialFileIsTooLong) {
    scratch.write(partial_blob("model.safetensors"), files["model.safetensors"] + "junk");
    EXPECT_TRUE(weights_arrive());
}

TEST_F(Transfer, RefusesAnotherRangeThanItAskedFor) {
    tamper("model.safetensors", [](Response& response) { response = {206, "x", {{"Content-Range", "bytes 9-9/10"}}}; });
    EXPECT_ERROR(locate(), "another range");
}

TEST_F(Transfer, DiscardsContentThatFailsEitherChecksum) {
    for (const std::string path : {"tokenizer.json", "model.safetensors"}) {
        tamper(path, [](Response& response) { response.body[3] ^= 1; });
        EXPECT_ERROR(locate(), path + " does not match its checksum");
        EXPECT_FALSE(fs::exists(snapshot() / path));
    }
    EXPECT_FALSE(fs::exists(partial_blob("model.safetensors")));
}

TEST_F(Transfer, OutlastsABusyServer) {
    int failures = 0;
    tamper("", [&](Response& response) {
        if (++failures % 3 != 0) response = {failures % 3 == 1 ? 503 : 429, "try later"};
    });
    EXPECT_TRUE(weights_arrive());
}

TEST_F(Transfer, GivesUpAfterFiveFruitlessAttempts) {
    tamper("model.safetensors", [](Response& response) { response = {.status = 500}; });
    EXPECT_ERROR(locate(), "cannot download model.safetensors: 127.0.0.1 answers HTTP 500; check the network");
    EXPECT_THAT(weight_ranges(), SizeIs(5));
}

TEST_F(Transfer, GivesUpOnAServerThatNeverGetsFurther) {
    tamper("model.safetensors", [&](Response& response) { response = {200, files.at("model.safetensors"), {}, 99}; });
    EXPECT_ERROR(locate(), "run again to resume");
    EXPECT_EQ(fs::file_size(partial_blob("model.safetensors")), 99);
}

TEST_F(Transfer, FetchesACutListingAgainFromItsStart) {
    bool first = true;
    tamper("/tree/", [&](Response& page) { page.cut_after = std::exchange(first, false) ? 20 : page.cut_after; });
    EXPECT_TRUE(weights_arrive());
}

TEST_F(Transfer, ShowsTheTokenToTheEndpointAlone) {
    variables["HF_TOKEN"] = "hf_secret";
    const MockServer storage([&](const Request& request) { return answer(request); });
    handler = [&](const Request& request) -> Response {
        if (request.target.starts_with("/moved/"))
            return {302, "", {{"Location", storage.url() + request.target.substr(6)}}};
        if (request.target.starts_with("/acme/")) return {307, "see there", {{"location", "/moved" + request.target}}};
        return answer(request);
    };
    EXPECT_TRUE(weights_arrive());
    ASSERT_THAT(storage.requests(), SizeIs(3));
    for (const Request& request : storage.requests()) EXPECT_EQ(request.header("Authorization"), "");
    for (const Request& request : server.requests()) EXPECT_EQ(request.header("Authorization"), "Bearer hf_secret");
}

TEST_F(Transfer, KeepsTheTokenFromANextPageElsewhere) {
    variables["HF_TOKEN"] = "hf_secret";
    const MockServer other([](const Request&) { return Response{.body = "[]"}; });
    tamper("/tree/", [&](Response& page) { page.headers["Link"] = "<" + other.url() + "/more>; rel=\"next\""; });
    locate();
    EXPECT_EQ(other.requests().at(0).header("Authorization"), "");
}

TEST_F(Transfer, FollowsRedirectsOnlyOverHttpAndOnlySoFar) {
    const std::string local = "file://" + scratch.write("secret", "text").string();
    tamper("config.json", [&](Response& response) { response = {302, "", {{"Location", local}}}; });
    EXPECT_ERROR(locate(), "which is not https");
    tamper("config.json", [](Response& response) { response = {302, "", {{"Location", "config.json"}}}; });
    EXPECT_ERROR(locate(), "too many redirects");
    EXPECT_THAT(server.requests("config.json"), SizeIs(1 + 1 + 10));  // the first case's, and this one's
}

TEST_F(Transfer, GivesUpAfterAHundredAttemptsThatEachGetALittleFurther) {
    tamper("model.safetensors", [](Response& response) { response.cut_after = 1; });
    EXPECT_ERROR(locate(), "run again to resume");
    EXPECT_EQ(fs::file_size(partial_blob("model.safetensors")), 100);
}

TEST_F(Transfer, RefusesAListingOfTooManyPages) {
    const std::string itself = fmt::format("{}/api/models/acme/tiny/tree/{}?recursive=true", server.url(), commit);
    tamper("/tree/", [&](Response& page) { page = {200, "[]", {{"Link", "<" + itself + ">; rel=\"next\""}}}; });
    EXPECT_ERROR(locate(), "does not end");
    EXPECT_THAT(server.requests("/tree/"), SizeIs(1000));
}

TEST_F(Transfer, RefusesAPageOrAConfigThatIsTooLarge) {
    tamper("/tree/", [](Response& page) { page.body.resize((size_t{64} << 20) + 1, ' '); });
    EXPECT_ERROR(locate(), "the answer is too long");
    edit_tree(fmt::format(R"("size": {},)", files["config.json"].size()), R"("size": 268435457,)");
    EXPECT_ERROR(locate(), "268435457 bytes, too many");
}

TEST_F(Transfer, ReadsAGgufHeaderUpToItsLimitAndNoFurther) {
    constexpr size_t kLimit = size_t{256} << 20;
    // The header ends in a third key, "k", whose value is a long string of zeros.
    std::string start = gguf_file("llama", std::string("\1\0\0\0\0\0\0\0k\10\0\0\0", 13));
    start[16] = 3;  // the number of keys
    const auto serve_header_of = [&](size_t size) {
        const uint64_t length = size - start.size() - sizeof(uint64_t);
        files = {{"t.gguf", start + std::string(reinterpret_cast<const char*>(&length), sizeof length)}};
    };
    handler = [&](const Request& request) {
        const std::string& head = files.at("t.gguf");
        if (request.target.ends_with(".gguf")) return Response{.body = head, .zeros = kLimit + 1 - head.size()};
        Response page = answer(request);
        const std::string listed = fmt::format(R"("size": {},)", head.size());
        if (const size_t at = page.body.find(listed); at != std::string::npos)
            page.body.replace(at, listed.size(), fmt::format(R"("size": {},)", kLimit + 1));
        return page;
    };
    options.on_progress = [](const hub::Progress&) { fail("the download has begun"); };

    serve_header_of(kLimit);
    EXPECT_ERROR(locate(), "the download has begun");
    serve_header_of(kLimit + 1);
    EXPECT_ERROR(locate(), "the header of t.gguf of acme/tiny passes the limit of 268435456 bytes");
}

TEST_F(Transfer, GoesThroughAProxyUnlessTheHostIsExempt) {
    const MockServer proxy([&](Request request) {
        request.target.erase(0, server.url().size());
        return answer(request);
    });
    variables["http_proxy"] = proxy.url();
    EXPECT_TRUE(weights_arrive());
    EXPECT_THAT(server.requests(), IsEmpty());

    variables["NO_PROXY"] = "127.0.0.1";
    hub::pull("acme/tiny", options);
    EXPECT_THAT(server.requests(), SizeIs(2));
}

TEST_F(Transfer, TwoAtOnceFetchEachFileOnce) {
    auto other = std::async(std::launch::async, [&] { return weights_arrive(); });
    EXPECT_TRUE(weights_arrive());
    EXPECT_TRUE(other.get());
    EXPECT_THAT(server.requests("/resolve/"), SizeIs(3));
}

TEST_F(Transfer, WaitsForTheHolderOfALockAndUsesItsBlob) {
    const fs::path blob = partial_blob("model.safetensors").replace_extension();
    const fs::path lock_file =
        scratch.write("hf/hub/.locks/models--acme--tiny/" + blob.filename().string() + ".lock", "");
    const FileDescriptor lock = FileDescriptor::open(lock_file, O_RDWR);
    ASSERT_EQ(::flock(lock.get(), LOCK_EX), 0);
    options.on_progress = [&](const hub::Progress& progress) {
        if (progress.file != "model.safetensors" || fs::exists(blob)) return;
        scratch.write(blob, files.at("model.safetensors"));
        ::flock(lock.get(), LOCK_UN);
    };
    EXPECT_TRUE(weights_arrive());
    EXPECT_THAT(weight_ranges(), IsEmpty());
}

TEST_F(Transfer, RefusesAModelLargerThanTheDisk) {
    edit_tree("\"size\": 300000", "\"size\": 9000000000000000000");
    EXPECT_ERROR(locate(), "B free; free some space or set HF_HOME");
    EXPECT_THAT(weight_ranges(), IsEmpty());
}

TEST_F(Transfer, ExplainsADiskThatFillsMeanwhile) {
    fs::create_directories(repo_folder() / "blobs");
    fs::create_symlink("/dev/full", partial_blob("model.safetensors"));
    EXPECT_ERROR(locate(), "No space left on device; free some disk space");
}

TEST_F(Transfer, ExplainsACacheThatCannotBeMade) {
    variables["HF_HOME"] = scratch.write("plain-file", "");
    EXPECT_ERROR(locate(), "or set HF_HOME to another folder");
}

TEST_F(Transfer, ChecksTheCommitId) {
    commit = "../../../../escape";
    EXPECT_ERROR(locate(), "no valid commit id");
}

TEST_F(Transfer, ChecksFileNames) {
    for (const std::string path : {"../x.gguf", "/x.gguf", "a/../../x.gguf", "a//x.gguf", "x\\u0000.gguf", ""}) {
        edit_tree("tokenizer.json", path);
        EXPECT_ERROR(locate(), "an unsafe name");
    }
    EXPECT_FALSE(fs::exists(repo_folder()));
}

TEST_F(Transfer, ChecksHashesAndSizes) {
    edit_tree("\"oid\": \"", "\"oid\": \"../");
    EXPECT_ERROR(locate(), "a malformed hash");
    edit_tree("{\"oid\": \"", "{\"oid\": \"../");
    EXPECT_ERROR(locate(), "a malformed hash");
    edit_tree("300000", "-1");
    EXPECT_ERROR(locate(), "no size");
    edit_tree("300000", "18446744073709551615");
    EXPECT_ERROR(locate(), "out of range");
    edit_tree("[", "<html>");
    EXPECT_ERROR(locate(), "no list of files");
}

TEST_F(Transfer, ExplainsAMissingOrPrivateRepository) {
    EXPECT_ERROR(locate("acme/typo"), "acme/typo is no file or folder here, and no repository that the hub offers");
    variables["HF_TOKEN"] = "hf_expired";
    EXPECT_ERROR(locate("acme/typo"), "is valid and may read it");
    EXPECT_THAT(server.requests(), SizeIs(2));
}

TEST_F(Transfer, ExplainsAGatedRepository) {
    tamper("/resolve/", [](Response& response) { response = {403, "", {{"x-error-code", "GatedRepo"}}}; });
    EXPECT_ERROR(locate(), "acme/tiny is gated; accept its terms");
    edit_tree("{\"oid\": \"", "{\"oid\": \"****");
    EXPECT_ERROR(locate(), "acme/tiny is gated; accept its terms");
    tamper("/resolve/", [](Response& response) { response = {.status = 401}; });
    EXPECT_ERROR(locate(), "denies access to the files of acme/tiny");
}

}  // namespace
}  // namespace quern::test
