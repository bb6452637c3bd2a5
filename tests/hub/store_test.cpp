// Which files make a model, and how the cache and Ollama's store hold them.
#include "hub/mock_hub.h"

namespace quern::test {
namespace {

namespace fs = std::filesystem;
using hub::Need;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;

class Cache : public HubTest {
protected:
    void shard_the_weights(const std::string& second_name = "b.safetensors") {
        files.erase("model.safetensors");
        files["a.safetensors"] = "first";
        files["b.safetensors"] = "second";
        files["model.safetensors.index.json"] =
            R"({"weight_map": {"x": "a.safetensors", "y": "a.safetensors", "z": ")" + second_name + "\"}}";
    }

    /// As an older huggingface_hub leaves it: no listing, and only the files that something asked for.
    void cache_without_listing(const std::vector<std::string>& paths) {
        scratch.write(repo_folder() / "refs/main", commit);
        for (const std::string& path : paths) scratch.write(snapshot() / path, files.at(path));
    }
};

TEST_F(Cache, HasTheLayoutOfHuggingfaceHub) {
    files["model.safetensors"] = "abc";
    EXPECT_EQ(locate(), snapshot());
    // From `git hash-object` and from FIPS 180-2.
    EXPECT_EQ(fs::read_symlink(snapshot() / "tokenizer.json"), "../../blobs/ce013625030ba8dba906f756967f9e9ca394464a");
    EXPECT_EQ(fs::read_symlink(snapshot() / "model.safetensors"),
              "../../blobs/ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    EXPECT_EQ(read_file(repo_folder() / "refs/main"), commit);
    EXPECT_TRUE(fs::exists(repo_folder() / "trees" / (commit + ".json")));
}

TEST_F(Cache, TakesOnlyWhatTheModelNeedsFromAllPages) {
    page_size = 2;
    shard_the_weights();
    for (const char* path :
         {"README.md", "consolidated.safetensors", "onnx/config.json", "pytorch_model.bin", "vocab.json",
          "tiny-Q8_0.gguf", "chat_template.jinja", "additional_chat_templates/tools.jinja"}) {
        files[path] = path;
    }
    files["generation_config.json"] = "";
    locate();
    EXPECT_THAT(snapshot_files(), ElementsAre("a.safetensors", "additional_chat_templates/tools.jinja", "b.safetensors",
                                              "chat_template.jinja", "config.json", "generation_config.json",
                                              "model.safetensors.index.json", "tokenizer.json"));
}

TEST_F(Cache, TakesAWorldVocabularyAndImageSettings) {
    files.erase("tokenizer.json");
    for (const char* path : {"rwkv_vocab_v20230424.txt", "added_tokens.json", "preprocessor_config.json", "model.py"}) {
        files[path] = path;
    }
    locate();
    EXPECT_THAT(snapshot_files(), ElementsAre("added_tokens.json", "config.json", "model.safetensors",
                                              "preprocessor_config.json", "rwkv_vocab_v20230424.txt"));
}

TEST_F(Cache, CountsAWorldVocabularyAsTheTokenizer) {
    files["rwkv_vocab_v20230424.txt"] = "tokens";
    cache_without_listing({"config.json", "model.safetensors", "rwkv_vocab_v20230424.txt"});
    EXPECT_EQ(locate(), snapshot());
    EXPECT_THAT(server.requests(), IsEmpty());
}

TEST_F(Cache, TakesTheTekkenFileOnlyForWantOfATemplate) {
    files["tekken.json"] = "large";
    files["tokenizer_config.json"] = R"({"chat_template": "text"})";
    EXPECT_FALSE(fs::exists(locate() / "tekken.json"));
    commit = std::string(40, 'b');
    files["tokenizer_config.json"] = R"({"chat_template": null})";
    EXPECT_TRUE(fs::exists(hub::pull("acme/tiny", options) / "tekken.json"));
}

TEST_F(Cache, RefusesAnIndexThatNamesOtherFiles) {
    for (const char* name : {"../b.safetensors", "/b.safetensors", "config.json", "b\\n.safetensors"}) {
        commit[0] = static_cast<char>(commit[0] + 1);
        shard_the_weights(name);
        EXPECT_ERROR(locate(), "no .safetensors file beside it");
    }
    shard_the_weights("c.safetensors");
    EXPECT_ERROR(locate(), "lacks 'c.safetensors'");
}

TEST_F(Cache, ChecksTheFamilyBeforeTheWeights) {
    files["config.json"] = R"({"model_type": "novel"})";
    EXPECT_ERROR(locate(), "novel is not supported");
    files["config.json"] = "{}";
    EXPECT_ERROR(locate(), "gives no model_type");
    EXPECT_THAT(server.requests("safetensors"), IsEmpty());
}

TEST_F(Cache, ChecksHowWeightsAreStoredBeforeFetchingThem) {
    files["config.json"] = R"({"model_type": "llama", "quantization_config": {"quant_method": "gptq"}})";
    EXPECT_ERROR(locate(), "quantized with 'gptq'");
    EXPECT_THAT(server.requests("safetensors"), IsEmpty());

    // One tensor, after a long key as a vocabulary is: the name "w", no axes, type 15, offset 0.
    const std::string tensor("\1\0\0\0\0\0\0\0w\0\0\0\0\17\0\0\0\0\0\0\0\0\0\0\0", 25);
    std::string gguf = test::gguf_file("llama", tensor + std::string(2'000'000, 'x'), std::string(100'000, 'v'));
    gguf[8] = 1;
    files = {{"tiny-Q8_K.gguf", gguf}};
    EXPECT_ERROR(locate("acme/tiny:Q8_K"), "tensor 'w' is stored as 'Q8_K'");
    EXPECT_FALSE(std::filesystem::exists(repo_folder() / "blobs" / partial_blob("tiny-Q8_K.gguf").stem()));
}

TEST_F(Cache, FetchesWeightsThatLoadingRearranges) {
    files["config.json"] = R"({"model_type": "llama", "quantization_config": {"quant_method": "fp8"}})";
    EXPECT_TRUE(fs::exists(locate() / "model.safetensors"));

    // The tensor "w" has rows of 32, type 202 and offset 0.
    const auto file_with = [](char rows) {
        std::string tensor(41, '\0');
        for (const auto& [at, byte] : {std::pair{0, '\1'}, {8, 'w'}, {9, '\2'}, {13, ' '}, {21, rows}, {29, '\312'}})
            tensor[at] = byte;
        std::string gguf = test::gguf_file("llama", tensor);
        gguf[8] = 1;
        return gguf;
    };
    commit = std::string(40, 'b');
    files = {{"a-Q4_0_R8.gguf", file_with(8)}, {"b-Q4_0_R8.gguf", file_with(9)}};
    EXPECT_TRUE(fs::exists(hub::pull("acme/tiny:a-Q4_0_R8.gguf", options)));
    EXPECT_ERROR(hub::pull("acme/tiny:b-Q4_0_R8.gguf", options), "9 rows, which do not divide into Q4_0_R8 groups");
}

TEST_F(Cache, RefusesPicklesButServesTheirTokenizer) {
    files["pytorch_model.bin"] = files.extract("model.safetensors").mapped();
    EXPECT_ERROR(locate(), "only pickle weights");
    EXPECT_EQ(read_file(locate("acme/tiny", Need::NoWeights) / "tokenizer.json"), "hello\n");
    EXPECT_THAT(server.requests(".bin"), IsEmpty());
}

TEST_F(Cache, RefusesARepositoryWithNoModel) {
    files = {{"README.md", "text"}};
    EXPECT_ERROR(locate(), "holds neither a GGUF model nor config.json");
    EXPECT_ERROR(locate("acme/tiny:Q8_0"), "holds no GGUF model; leave out ':Q8_0'");
}

TEST_F(Cache, OpensACompleteModelWithoutTraffic) {
    shard_the_weights();
    locate();
    const size_t before = server.requests().size();
    EXPECT_EQ(locate(), snapshot());
    EXPECT_EQ(locate("hf.co/acme/tiny", Need::NoWeights), snapshot());
    EXPECT_THAT(server.requests(), SizeIs(before));
}

TEST_F(Cache, AddsTheWeightsToATokenizer) {
    locate("acme/tiny", Need::NoWeights);
    EXPECT_THAT(snapshot_files(), ElementsAre("config.json", "tokenizer.json"));
    EXPECT_THAT(listed_names(), IsEmpty());
    locate();
    EXPECT_THAT(listed_names(), ElementsAre("acme/tiny"));
    EXPECT_THAT(server.requests("/resolve/"), SizeIs(3));
}

TEST_F(Cache, JudgesASnapshotWithoutAListingByItsFiles) {
    files["generation_config.json"] = "{}";
    cache_without_listing({"config.json", "generation_config.json", "tokenizer.json", "model.safetensors"});
    EXPECT_EQ(locate(), snapshot());
    EXPECT_THAT(server.requests(), IsEmpty());
}

TEST_F(Cache, AddsThePoolingThatTransformersLeavesOut) {
    files["modules.json"] = "[]";
    files["1_Pooling/config.json"] = "{ }";
    cache_without_listing({"config.json", "tokenizer.json", "model.safetensors"});
    variables["HF_HUB_OFFLINE"] = "1";
    EXPECT_EQ(locate(), snapshot());
    variables.erase("HF_HUB_OFFLINE");
    EXPECT_EQ(read_file(locate() / "1_Pooling/config.json"), "{ }");
    const size_t requests = server.requests().size();
    EXPECT_TRUE(fs::exists(locate() / "modules.json"));
    EXPECT_THAT(server.requests(), SizeIs(requests));
    EXPECT_THAT(server.requests("/resolve/"), SizeIs(2));
}

TEST_F(Cache, CompletesASnapshotWithoutAListing) {
    cache_without_listing({"config.json", "model.safetensors"});
    locate();
    EXPECT_THAT(snapshot_files(), SizeIs(3));
    EXPECT_THAT(server.requests("/resolve/"), SizeIs(1));
}

TEST_F(Cache, RepairsACutBlobAndADamagedListing) {
    fs::resize_file(locate() / "model.safetensors", 5);
    EXPECT_EQ(read_file(locate() / "model.safetensors"), files["model.safetensors"]);
    scratch.write(repo_folder() / "trees" / (commit + ".json"), "{\"format_version\": 1, \"files\": {\"../x\": 3}}");
    fs::remove(snapshot() / "tokenizer.json");
    EXPECT_EQ(read_file(locate() / "tokenizer.json"), "hello\n");
}

TEST_F(Cache, MovesToANewRevisionOnlyOnAPullThatSucceeds) {
    const fs::path old_snapshot = locate();
    commit = std::string(40, 'b');
    files["tokenizer.json"] = "newer";
    EXPECT_EQ(locate(), old_snapshot);

    tamper("tokenizer.json", [](Response& response) { response = {.status = 404}; });
    EXPECT_ERROR(hub::pull("acme/tiny", options), "cannot download tokenizer.json");
    EXPECT_EQ(locate(), old_snapshot);

    tamper("", [](Response&) {});
    EXPECT_EQ(hub::pull("acme/tiny", options), snapshot());
    EXPECT_EQ(read_file(locate() / "tokenizer.json"), "newer");
    EXPECT_THAT(server.requests("model.safetensors"), SizeIs(1));
}

TEST_F(Cache, ServesOnlyWhatItHasWhenOffline) {
    variables["HF_HUB_OFFLINE"] = "true";
    EXPECT_ERROR(locate(), "has no complete copy of acme/tiny; unset it");
    EXPECT_THAT(server.requests(), IsEmpty());
    variables["HF_HUB_OFFLINE"] = "0";
    locate();
    variables["HF_HUB_OFFLINE"] = "1";
    EXPECT_EQ(locate(), snapshot());
    EXPECT_ERROR(hub::pull("acme/tiny", options), "while HF_HUB_OFFLINE is set");
    fs::remove(snapshot() / "tokenizer.json");
    EXPECT_ERROR(locate(), "the cached acme/tiny lacks tokenizer.json; unset it");
}

TEST_F(Cache, ListsAndRemovesARepository) {
    locate();
    const hub::StoredModel model = hub::list(options).at(0);
    EXPECT_EQ(std::tie(model.store, model.bytes, model.path), std::tuple("hub", 300'029U, snapshot()));
    EXPECT_EQ(hub::remove(model.name, options), 300'029);
    EXPECT_FALSE(fs::exists(repo_folder()));
    EXPECT_ERROR(hub::remove(model.name, options), "is not in the cache");
}

TEST_F(Cache, LeavesLocalPathsAlone) {
    const std::string file = scratch.write("local.gguf", "x");
    EXPECT_EQ(locate(file), file);
    EXPECT_EQ(hub::pull(scratch.path(), options), scratch.path());
    EXPECT_ERROR(hub::remove(file, options), "is a path");
    EXPECT_TRUE(fs::exists(file));
}

TEST_F(Cache, ReadsAMistypedPathAsAMissingFile) {
    for (const char* path :
         {"/no/such", "./tiny", "tiny.gguf", "weights/tiny.gguf", "a/b/c", "acme/tiny/", "a/..", "a--b/c"}) {
        EXPECT_ERROR(locate(path), std::string(path) + ": no such file or folder; check the path");
    }
    EXPECT_ERROR(locate("src/tiny"), "or write hf.co/src/tiny");  // the folder src exists
    EXPECT_ERROR(locate("tiny"), "no such file, folder or Ollama model");
    EXPECT_ERROR(hub::pull("tiny:1b", options), "run `ollama pull tiny:1b` first");
    EXPECT_ERROR(hub::remove("tiny:1b", options), "`quern list` shows");
    EXPECT_ERROR(locate("two words"), "check the spelling");
    EXPECT_ERROR(locate("two\nlines"), "no such file");
    EXPECT_ERROR(locate(""), "no such file");
    EXPECT_THAT(server.requests(), IsEmpty());
}

class GgufRepo : public HubTest {
protected:
    GgufRepo() {
        files = {{"config.json", "{}"}};
        for (const char* path : {"t-Q4_K_M.gguf", "t-Q8_0.gguf", "mmproj-F16.gguf", "F16/t #1-00001-of-00002.gguf"}) {
            files[path] = gguf_file("llama", path);
        }
        files["F16/t #1-00002-of-00002.gguf"] = "second part";
    }
};

TEST_F(GgufRepo, FetchesAllPartsOfOneVariant) {
    EXPECT_EQ(locate("acme/tiny:f16"), snapshot() / "F16/t #1-00001-of-00002.gguf");
    EXPECT_THAT(snapshot_files(), ElementsAre("F16/t #1-00001-of-00002.gguf", "F16/t #1-00002-of-00002.gguf"));
    EXPECT_EQ(read_file(snapshot() / "F16/t #1-00002-of-00002.gguf"), "second part");
    EXPECT_THAT(listed_names(), ElementsAre("acme/tiny:F16"));
}

TEST_F(GgufRepo, ReadsOnlyTheStartOfAnUnsupportedFile) {
    files["t-Q8_0.gguf"] = gguf_file("mamba", filler(900'000), std::string(100'000, 'x'));
    EXPECT_ERROR(locate("acme/tiny:Q8_0"), "mamba is not supported");
    const auto requests = server.requests(".gguf");
    ASSERT_THAT(requests, SizeIs(2));
    EXPECT_EQ(requests[0].header("Range"), "bytes=0-65535");
    EXPECT_EQ(requests[1].header("Range"), "bytes=65536-524287");
    EXPECT_EQ(locate("acme/tiny:Q8_0", Need::NoWeights), snapshot() / "t-Q8_0.gguf");
}

TEST_F(GgufRepo, RefusesAFileThatIsNoGguf) {
    files["t-Q8_0.gguf"] = "version https://git-lfs";
    EXPECT_ERROR(locate("acme/tiny:Q8_0"), "is not a GGUF file");
    files["t-Q8_0.gguf"] = gguf_file("llama", "").substr(0, 40);
    EXPECT_ERROR(locate("acme/tiny:Q8_0"), "its header does not end");
}

TEST_F(GgufRepo, KeepsUnchangedVariantsAcrossRevisions) {
    locate("acme/tiny:Q8_0");
    commit = std::string(40, 'b');
    locate("acme/tiny:Q4_K_M");
    EXPECT_THAT(listed_names(), ElementsAre("acme/tiny:Q4_K_M", "acme/tiny:Q8_0"));
    variables["HF_HUB_OFFLINE"] = "1";
    EXPECT_ERROR(locate("acme/tiny:F16"), "acme/tiny:F16, only acme/tiny:Q4_K_M and acme/tiny:Q8_0;");

    EXPECT_EQ(hub::remove("acme/tiny:q8_0", options), files["t-Q8_0.gguf"].size());
    EXPECT_THAT(listed_names(), ElementsAre("acme/tiny:Q4_K_M"));
    EXPECT_ERROR(hub::remove("acme/tiny:Q8_0", options), "is not in the cache, only acme/tiny:Q4_K_M");
    EXPECT_EQ(hub::remove("acme/tiny:Q4_K_M", options), files["t-Q4_K_M.gguf"].size());
    EXPECT_FALSE(fs::exists(repo_folder()));
}

TEST_F(GgufRepo, KeepsABlobThatAnotherFileShares) {
    files["t-Q8_0.gguf"] = files["t-Q4_K_M.gguf"];
    locate("acme/tiny:Q8_0");
    EXPECT_EQ(hub::remove("acme/tiny:Q8_0", options), 0);
    EXPECT_THAT(listed_names(), ElementsAre("acme/tiny:Q4_K_M"));
}

TEST_F(GgufRepo, RemovesAnUnfinishedDownload) {
    options.check_family = nullptr;
    tamper(".gguf", [](Response& response) { response.cut_after = response.status == 200 ? 10 : 0; });
    EXPECT_ERROR(locate("acme/tiny:Q8_0"), "cannot download");
    EXPECT_EQ(hub::remove("acme/tiny:Q8_0", options), 10);
}

class Ollama : public HubTest {
protected:
    /// Returns the path of the weights, which are `digit` four times.
    fs::path add(const fs::path& store, const std::string& manifest, char digit,
                 const std::string& other_layer = "template") {
        const std::string hash(64, digit);
        scratch.write(store / "manifests" / manifest, fmt::format(R"({{"layers": [
            {{"mediaType": "application/vnd.ollama.image.{}", "digest": "sha256:0", "size": 1}},
            {{"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:{}", "size": 4}}]}})",
                                                                  other_layer, hash));
        return scratch.write(store / "blobs" / ("sha256-" + hash), std::string(4, digit));
    }

    const fs::path own_store = "home/.ollama/models";
};

TEST_F(Ollama, OpensEveryFormOfName) {
    const fs::path latest = add(own_store, "registry.ollama.ai/library/llama3.2/latest", '1');
    const fs::path small = add(own_store, "registry.ollama.ai/library/llama3.2/1b", '2');
    const fs::path users = add("service", "registry.ollama.ai/acme/tiny/v2", '3');
    const fs::path from_hub = add("service", "hf.co/acme/Tiny-GGUF/Q8_0", '4');
    add("service", "registry.ollama.ai/library/llama3.2/latest", '5');
    EXPECT_EQ(locate("llama3.2"), latest);
    EXPECT_EQ(locate("registry.ollama.ai/library/llama3.2"), latest);
    EXPECT_EQ(locate("Llama3.2:1B"), small);
    EXPECT_EQ(locate("acme/tiny:v2"), users);
    EXPECT_EQ(locate("hf.co/acme/Tiny-GGUF:Q8_0"), from_hub);
    EXPECT_THAT(listed_names(),
                ElementsAre("acme/tiny:v2", "hf.co/acme/Tiny-GGUF:Q8_0", "llama3.2:1b", "llama3.2:latest"));
    for (const hub::StoredModel& model : hub::list(options)) {
        EXPECT_EQ(std::tie(model.store, model.bytes, model.path), std::tuple("ollama", 4U, locate(model.name)));
        EXPECT_ERROR(hub::remove(model.name, options), "run `ollama rm " + model.name);
    }
    EXPECT_THAT(server.requests(), IsEmpty());
}

TEST_F(Ollama, LocatesAProjector) {
    add(own_store, "registry.ollama.ai/library/text/latest", '1');
    const std::string hash(64, '2');
    const fs::path projector = scratch.write(own_store / "blobs" / ("sha256-" + hash), "tower");
    scratch.write(own_store / "manifests/registry.ollama.ai/library/vision/11b",
                  fmt::format(R"({{"layers": [
        {{"mediaType": "application/vnd.ollama.image.projector", "digest": "sha256:{}", "size": 5}},
        {{"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:{}", "size": 4}}]}})",
                              hash, std::string(64, '1')));
    EXPECT_EQ(hub::locate_projector("Vision:11b", options), projector);
    for (const char* other : {"text", "absent", "acme/tiny", "absent/file.gguf", projector.c_str()}) {
        EXPECT_EQ(hub::locate_projector(other, options), std::nullopt) << other;
    }
    fs::resize_file(projector, 4);
    EXPECT_ERROR(hub::locate_projector("vision:11b", options), "the projector weights of Ollama's vision:11b");
    EXPECT_EQ(locate("vision:11b"), locate("text"));
    EXPECT_THAT(server.requests(), IsEmpty());
}

TEST_F(Ollama, UsesOnlyTheChosenStore) {
    add(own_store, "registry.ollama.ai/library/a/latest", '1');
    add("elsewhere", "registry.ollama.ai/library/b/latest", '2');
    variables["OLLAMA_MODELS"] = scratch.path() / "elsewhere";
    EXPECT_THAT(listed_names(), ElementsAre("b:latest"));
}

TEST_F(Ollama, ExplainsModelsThatCannotBeUsed) {
    const fs::path library = own_store / "manifests/registry.ollama.ai/library";
    fs::resize_file(add(own_store, "registry.ollama.ai/library/cut/latest", '1'), 3);
    add(own_store, "registry.ollama.ai/library/tuned/latest", '2', "adapter");
    add(own_store, "registry.ollama.ai/library/odd/latest", '.');
    scratch.write(library / "cloud/latest", R"({"layers": null})");
    scratch.write(library / "broken/latest", R"({"layers": [7]})");
    EXPECT_ERROR(locate("cut"), "missing or cut short; run `ollama pull cut:latest`");
    EXPECT_ERROR(locate("tuned"), "has an adapter");
    EXPECT_ERROR(locate("odd"), "malformed digest");
    EXPECT_ERROR(locate("cloud"), "no GGUF weights");
    EXPECT_ERROR(locate("broken"), "is no Ollama manifest");
    EXPECT_THAT(listed_names(), IsEmpty());
}

}  // namespace
}  // namespace quern::test
