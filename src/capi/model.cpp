#include "adapters/control_vector.h"
#include "adapters/lora.h"
#include "backend/cuda/gpu.h"
#include "backend/cuda/self_test.h"
#include "base/signals.h"
#include "capi/handles.h"
#include "checkpoint/content_digest.h"
#include "convert/as_gguf.h"
#include "engine/drafting/draft_choice.h"
#include "hub/hub.h"
#include "quantize/quantized.h"

namespace quern::capi {

namespace {

constexpr int kUsualSequences = 16;

int count_option(int32_t value, int otherwise, int most, const char* name) {
    if (value < 0 || value > most) refuse("'{}' is {}; give a number from 0 to {}", name, value, most);
    return value > 0 ? value : otherwise;
}

cuda::Gpus choose_gpus(const std::string& device) {
    if (device == "cpu") return {};
    if (device != "auto" && device != "cuda") refuse("'device' is {}; use auto, cpu or cuda", quote(device));
    const auto for_the_drivers_threads = DeferredSignals::all();
    cuda::FoundGpus found = cuda::find_gpus();
    std::erase_if(found.gpus, [&](const auto& gpu) {
        const std::optional<std::string> fault = cuda::self_test(gpu);
        if (fault) found.why_none = fmt::format("{} failed its self-test: {}", gpu->name(), *fault);
        return fault.has_value();
    });
    if (found.gpus.empty() && device == "cuda") fail("there is no GPU to use: {}; use the CPU", found.why_none);
    return found.gpus;
}

TensorType read_kv_type(const std::string& name) {
    using enum TensorType;
    const std::optional<TensorType> type = parse_type_name(name);
    if (type != F16 && type != F32 && type != Q8_0 && type != Q4_0)
        refuse("'kv_type' is {}; use f16, f32, q8_0 or q4_0", quote(name));
    return type.value_or(F16);
}

class Loader {
public:
    explicit Loader(const quern_model_options& options) : options_(options) {}

    std::shared_ptr<LoadedModel> load(const std::string& name) {
        EngineOptions engine = engine_options();
        const auto loaded = std::make_shared<LoadedModel>();
        loaded->stored = open(name, text_or(options_.mmproj));
        const Checkpoint checkpoint = quantize(loaded->stored);
        Model model = trace(checkpoint);
        const DraftChoice drafts{text_or(options_.draft, "auto")};
        engine.draft = drafts.apply(model, checkpoint, [this](const std::string& other) { return open(other, ""); });
        model.add_features(/*keeps_logits=*/true);

        loaded->changes = changes_.digest();
        loaded->source = std::make_unique<const LoadableModel>(std::move(model), engine);
        loaded->sampling = default_sampling(checkpoint);
        loaded->most_sequences = engine.sequences;
        loaded->takes_image_state = options_.takes_image_state != 0;
        const LoadableModel& source = *loaded->source;
        if (has_tokenizer(checkpoint) || options_.chat_template != nullptr)
            loaded->text.emplace(checkpoint, source.plan.pooling(), text_or(options_.chat_template));

        const uint64_t total = source.plan.weight_bytes();
        report(QUERN_LOADING, 0, total);
        engine.on_loaded = [&](size_t bytes) { report(QUERN_LOADING, std::min<uint64_t>(bytes, total - 1), total); };
        loaded->engine = std::make_unique<Engine>(source.model, engine, source.plan);
        report(QUERN_LOADING, total, total);
        return loaded;
    }

private:
    void report(int32_t stage, uint64_t done, uint64_t total) const {
        if (is_cancelled(options_.canceller)) throw Cancelled();
        if (options_.on_progress != nullptr && options_.on_progress(options_.user, stage, done, total) != 0)
            throw Cancelled();
    }

    EngineOptions engine_options() const {
        EngineOptions engine;
        engine.threads = count_option(options_.threads, 0, EngineOptions::kMostThreads, "threads");
        engine.context = count_option(options_.context, 0, EngineOptions::kLongestContext, "context");
        engine.batch = count_option(options_.chunk, engine.batch, EngineOptions::kLargestBatch, "chunk");
        engine.sequences = count_option(options_.sequences, kUsualSequences, 1024, "sequences");
        engine.memory = options_.memory;
        engine.kv_type = read_kv_type(text_or(options_.kv_type, "f16"));
        engine.quantizes_at_load = options_.quant != nullptr;
        engine.instruction_set = process_environment("QUERN_ISA").value_or("");
        engine.devices.gpus = choose_gpus(text_or(options_.device, "auto"));
        engine.devices.is_required = text_or(options_.device) == "cuda";
        // A GPU's memory is taken at load, so there they get what the weights leave.
        if (!engine.devices.gpus.empty()) engine.devices.shared_contexts = std::exchange(engine.sequences, 1);
        return engine;
    }

    Checkpoint open(const std::string& name, const std::string& projector) const {
        hub::Options hub;
        hub.check_family = check_family;
        hub.on_progress = [this](const hub::Progress& now) { report(QUERN_DOWNLOADING, now.done, now.total); };
        Checkpoint checkpoint = Checkpoint::open(hub::locate(name, hub::Need::Everything, hub));
        hub::add_projector(checkpoint, name, projector);
        return checkpoint;
    }

    Checkpoint quantize(const Checkpoint& stored) {
        if (options_.quant == nullptr) return stored;
        const Mix* mix = Mix::find(options_.quant);
        if (mix == nullptr) refuse("'quant' is {}; use one of {}", quote(options_.quant), Mix::names());
        changes_.add(mix->name);
        return quantized(as_gguf(stored), {*mix});
    }

    Model trace(const Checkpoint& checkpoint) {
        Model model = Model::trace(checkpoint);
        for (const auto& [size, path, kind, strength] :
             read_structs(options_.adapters, options_.adapter_count, "adapters")) {
            if (kind != QUERN_LORA && kind != QUERN_CONTROL_VECTOR)
                refuse("an adapter's kind is {}; use QUERN_LORA or QUERN_CONTROL_VECTOR", kind);
            const std::string file = required_text(path, "path");
            const Adapter adapter = kind == QUERN_LORA ? read_lora(file, model) : read_control_vector(file, model);
            add_adapter(model, adapter, strength);
            changes_.add(adapter.digest());
        }
        if (options_.takes_image_state != 0) model.leave_out_tower();
        return model;
    }

    const quern_model_options& options_;
    Hasher changes_;
};

}  // namespace

const ModelText& LoadedModel::require_text() const {
    if (!text) fail("this model has no tokenizer, so it can only evaluate tokens; use a copy that has one");
    return *text;
}

std::unique_lock<Turns> LoadedModel::take_turn() {
    if (is_inherited()) refuse("the model was loaded before this process was forked; load it again here");
    return std::unique_lock(turns);
}

Digest LoadedModel::identity() {
    if (!known_identity) known_identity = digest_of(content_digest(stored), changes, source->identity);
    return *known_identity;
}

extern "C" {

QUERN_API quern_error* quern_model_load(const char* name, const quern_model_options* options, quern_model** model) {
    return guarded([&] {
        quern_model*& result = required(model, "model");
        result = new quern_model{Loader(read_struct(options, "options")).load(required_text(name, "name"))};
    });
}

QUERN_API void quern_model_free(quern_model* model) {
    if (model != nullptr && !model->loaded->is_inherited()) delete model;
}

QUERN_API quern_error* quern_model_describe(const quern_model* model, quern_model_info* info) {
    return guarded([&] {
        const LoadedModel& loaded = *required(model, "model").loaded;
        const EnginePlan& plan = loaded.source->plan;
        write_struct(info,
                     {.size = 0,
                      .weight_bytes = plan.weight_bytes(),
                      .context = plan.context(),
                      .vocabulary = plan.vocabulary(),
                      .embedding_width = plan.embedding_width(),
                      .feature_width = plan.feature_width(),
                      .image_token = plan.senses().vision ? plan.senses().vision->token : -1,
                      .adapter_count = static_cast<int32_t>(plan.usual_strengths().size()),
                      .can_chat = loaded.text && loaded.text->chat && plan.vocabulary() > 0 ? 1 : 0,
                      .can_rank = plan.pooling().kind == Pooling::Kind::Rank ? 1 : 0},
                     "info");
    });
}

}  // extern "C"

}  // namespace quern::capi
