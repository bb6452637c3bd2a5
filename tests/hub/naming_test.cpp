// What file names and environment variables mean.
#include "hub/gguf_variants.h"
#include "hub/mock_hub.h"
#include "hub/settings.h"

namespace quern::hub {
namespace {

using Paths = std::vector<std::string>;

std::vector<GgufVariant> variants_of(const Paths& paths, uint64_t size = 5'000'000'000) {
    Listing listing;
    for (const std::string& path : paths) listing[path] = {.path = path, .size = size};
    return gguf_variants(listing);
}

std::string chosen(const Paths& paths, const std::string& quant = "") {
    return choose_variant(variants_of(paths), {"acme/tiny", quant}).parts[0].path;
}

TEST(GgufVariants, ReadTheTypeFromPublishedStylesOfName) {
    const std::map<std::string, std::string> quants = {{"Llama-3.2-1B-Instruct-Q4_K_M.gguf", "Q4_K_M"},
                                                       {"llama-2-7b.Q5_K_S.gguf", "Q5_K_S"},
                                                       {"qwen2.5-0.5b-instruct-fp16.gguf", "FP16"},
                                                       {"gemma_2b_q4_0.gguf", "Q4_0"},
                                                       {"Model-Q4_0_4_4.gguf", "Q4_0_4_4"},
                                                       {"Qwen3-4B-UD-Q4_K_XL.gguf", "UD-Q4_K_XL"},
                                                       {"Model.i1-IQ4_XS.gguf", "IQ4_XS"},
                                                       {"Model-BF16-Q8_0.gguf", "Q8_0"},
                                                       {"Q6_K/model-00001-of-00001.gguf", "Q6_K"},
                                                       {"Model-Q6_K-imatrix.gguf", "Q6_K"},
                                                       {"Qwen3-seq2seq.gguf", ""}};
    for (const auto& [path, quant] : quants) EXPECT_EQ(variants_of({path}).at(0).quant, quant) << path;
}

TEST(GgufVariants, LeaveOutWhatIsNoWholeModel) {
    EXPECT_THAT(variants_of({"mmproj-F16.gguf", "m.mmproj-Q8_0.gguf", "m-imatrix.gguf", "m-00002-of-00002.gguf",
                             "n-00001-of-00003.gguf", "n-00003-of-00003.gguf", "bell\a.gguf", "m.bin"}),
                testing::IsEmpty());
}

TEST(GgufVariants, MatchExactlyInAnyCase) {
    const Paths paths = {"m-BF16.gguf", "m-Q4_K_M.gguf", "m-Q4_K_S.gguf"};
    EXPECT_EQ(chosen(paths, "q4_k_s"), "m-Q4_K_S.gguf");
    EXPECT_ERROR(chosen(paths, "Q4_K"), "for 'Q4_K'; write acme/tiny:QUANT with one of BF16, Q4_K_M, Q4_K_S");
    EXPECT_ERROR(chosen(paths, "F16"), "no single file");
}

TEST(GgufVariants, NeedAFileNameWhereATypeIsAmbiguous) {
    const Paths paths = {"1b/a-Q8_0.gguf", "3b/b-Q8_0.gguf"};
    EXPECT_ERROR(chosen(paths, "Q8_0"), "one of 1b/a-Q8_0.gguf, 3b/b-Q8_0.gguf");
    EXPECT_EQ(chosen(paths, "1b/a-Q8_0.gguf"), paths[0]);
    EXPECT_EQ(chosen(paths, "B-q8_0.gguf"), paths[1]);
}

TEST(GgufVariants, PreferAWholeFileToItsSplitCopy) {
    EXPECT_EQ(chosen({"m-q8_0-00001-of-00002.gguf", "m-q8_0-00002-of-00002.gguf", "m-q8_0.gguf"}, "Q8_0"),
              "m-q8_0.gguf");
}

TEST(GgufVariants, DefaultToAUsualTypeOrTheOnlyOne) {
    const Paths paths = {"m-F16.gguf", "m-Q2_K.gguf", "m-Q4_K_M.gguf", "m-Q8_0.gguf"};
    EXPECT_EQ(chosen(paths), "m-Q4_K_M.gguf");
    EXPECT_EQ(choose_variant(variants_of(paths, 500'000'000), {"acme/tiny", ""}).quant, "Q8_0");
    EXPECT_EQ(chosen({"m-F16.gguf", "m-IQ4_XS.gguf"}), "m-F16.gguf");
    EXPECT_EQ(chosen({"model.gguf"}), "model.gguf");
    EXPECT_EQ(chosen({"m-IQ4_XS.gguf"}), "m-IQ4_XS.gguf");
    EXPECT_ERROR(chosen({"m-IQ1_S.gguf", "m-IQ2_M.gguf"}), "serves as a default");
}

TEST(GgufVariants, IncludeRearrangedTypes) {
    const Paths paths = {"m-IQ4_K.gguf", "m-IQ4_K_R4.gguf", "m-BF16_R16.gguf", "ggml-model-i2_s.gguf"};
    EXPECT_EQ(chosen(paths, "iq4_k_r4"), "m-IQ4_K_R4.gguf");
    EXPECT_EQ(chosen(paths, "BF16_R16"), "m-BF16_R16.gguf");
    EXPECT_EQ(chosen(paths, "I2_S"), "ggml-model-i2_s.gguf");
}

using Settings = test::HubTest;

TEST_F(Settings, ChooseTheCacheAsHuggingfaceHubDoes) {
    variables = {{"HOME", "/h"}};
    EXPECT_EQ(cache_folder(options.environment), "/h/.cache/huggingface/hub");
    variables["XDG_CACHE_HOME"] = "/x";
    EXPECT_EQ(cache_folder(options.environment), "/x/huggingface/hub");
    variables["HF_HOME"] = "~/hf";
    EXPECT_EQ(cache_folder(options.environment), "/h/hf/hub");
    variables["HF_HUB_CACHE"] = "/c";
    EXPECT_EQ(cache_folder(options.environment), "/c");
}

TEST_F(Settings, TakeTheTokenFromAVariableOrElseAFile) {
    const auto token = [&] { return read_network_settings(options.environment).token; };
    EXPECT_EQ(token(), "");
    scratch.write("hf/token", "hf_stored\n");
    EXPECT_EQ(token(), "hf_stored");
    scratch.write("hf/token", "\xEF\xBB\xBFhf_marked\r\n");
    EXPECT_EQ(token(), "hf_marked");
    scratch.write("hf/token", std::string("\xFF\xFEh\0", 4));
    EXPECT_ERROR(token(), "hf/token is UTF-16");
    variables["HF_TOKEN_PATH"] = scratch.write("other", " hf_other");
    EXPECT_EQ(token(), "hf_other");
    variables["HF_TOKEN"] = "hf_given";
    EXPECT_EQ(token(), "hf_given");
    variables["HF_TOKEN"] = "hf_a\r\nX-Other: b";
    EXPECT_ERROR(token(), "control character");
}

TEST_F(Settings, TrustEveryNamedBundle) {
    variables["SSL_CERT_FILE"] = variables["CURL_CA_BUNDLE"] = scratch.write("a.pem", "A");
    variables["REQUESTS_CA_BUNDLE"] = scratch.write("b.pem", "B");
    variables["SSL_CERT_DIR"] = "/certs";
    EXPECT_EQ(read_network_settings(options.environment).certificates, "A\nB\n");
    EXPECT_EQ(read_network_settings(options.environment).certificate_folder, "/certs");
    variables["CURL_CA_BUNDLE"] = scratch.path() / "none.pem";
    EXPECT_ERROR(read_network_settings(options.environment), "CURL_CA_BUNDLE names");
}

TEST_F(Settings, CheckTheEndpointAndTheTimeout) {
    variables = {{"HOME", scratch.path()}, {"HF_HUB_DOWNLOAD_TIMEOUT", "7"}};
    EXPECT_EQ(read_network_settings(options.environment).endpoint, "https://huggingface.co");
    EXPECT_EQ(read_network_settings(options.environment).timeout_seconds, 7);
    variables["HF_ENDPOINT"] = "https://mirror.example/hf/";
    EXPECT_EQ(read_network_settings(options.environment).endpoint, "https://mirror.example/hf");
    variables["HF_HUB_DOWNLOAD_TIMEOUT"] = "86401";
    EXPECT_EQ(read_network_settings(options.environment).timeout_seconds, 86400);
    variables["HF_HUB_DOWNLOAD_TIMEOUT"] = "soon";
    EXPECT_ERROR(read_network_settings(options.environment), "HF_HUB_DOWNLOAD_TIMEOUT is 'soon'");
    variables["HF_ENDPOINT"] = "mirror.example";
    EXPECT_ERROR(read_network_settings(options.environment), "starts with https://");
}

}  // namespace
}  // namespace quern::hub
