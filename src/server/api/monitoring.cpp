// /health, and /metrics in Prometheus's text format.
#include "server/api/routes.h"

namespace quern::server {

namespace {

using ModelStatus = SchedulerStatus::Model;

std::string as_label(std::string_view text) {
    std::string label;
    for (const char c : text)
        label += c == '\n' ? "\\n" : c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
    return label;
}

class Metrics {
public:
    Metrics(const std::vector<ServedModel>& models, SchedulerStatus status)
        : models_(models), status_(std::move(status)) {}

    const std::string& text() const { return text_; }

    /// By Prometheus's own convention, counters are the names that end in _total.
    void begin(std::string_view name, std::string_view help) {
        name_ = fmt::format("quern_{}", name);
        text_ += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name_, help,
                             name.ends_with("_total") ? "counter" : "gauge");
    }
    void add_labelled(std::string_view label, std::string_view which, auto value) {
        text_ += fmt::format("{}{{{}=\"{}\"}} {}\n", name_, label, as_label(which), +value);
    }

    template <class T>
    void add(std::string_view name, T SchedulerStatus::*value, std::string_view help) {
        begin(name, help);
        text_ += fmt::format("{} {}\n", name_, status_.*value);
    }
    template <class T>
    void add(std::string_view name, T ModelStatus::*value, std::string_view help) {
        begin(name, help);
        for (size_t i = 0; i < models_.size(); ++i) add_labelled("model", models_[i].name, status_.models[i].*value);
    }

private:
    const std::vector<ServedModel>& models_;
    SchedulerStatus status_;
    std::string name_;
    std::string text_;
};

void metrics(Call& call) {
    Metrics all(call.service().models, call.service().scheduler.status());
    all.add("requests_running", &SchedulerStatus::running_jobs, "Choices that are being computed.");
    all.add("requests_waiting", &SchedulerStatus::waiting_jobs, "Choices that are queued or paused.");
    all.add("requests_total", &ModelStatus::finished_jobs, "Choices that have ended, in any way.");
    all.add("requests_abandoned_total", &ModelStatus::abandoned_jobs, "Choices whose client left before the end.");
    all.add("pauses_total", &ModelStatus::pauses, "Times that a choice was paused for want of memory.");
    all.add("prompt_tokens_total", &ModelStatus::prompt_tokens, "Tokens of prompts, cached or not.");
    all.add("cached_tokens_total", &ModelStatus::cached_tokens, "Tokens of prompts that were found in a cache.");
    all.add("restored_tokens_total", &ModelStatus::restored_tokens, "Tokens whose state was read from --cache-dir.");
    all.add("computed_tokens_total", &ModelStatus::computed_tokens, "Tokens that went through the model.");
    all.add("generated_tokens_total", &ModelStatus::output_tokens, "Tokens that were sampled.");
    all.add("draft_tokens_total", &ModelStatus::drafted_tokens, "Drafted tokens that went through the model.");
    all.add("draft_accepted_total", &ModelStatus::accepted_tokens, "Those of them that were then sampled.");
    all.add("expert_uses_total", &ModelStatus::expert_uses, "Times that a step needed an expert that stays on disk.");
    all.add("expert_reads_total", &ModelStatus::expert_reads, "Times that one was read, for need or on a guess.");
    all.add("steps_total", &ModelStatus::steps, "Batches that went through the model.");
    all.add("busy_seconds_total", &ModelStatus::busy_seconds, "Time spent on those batches.");
    all.add("memory_budget_bytes", &SchedulerStatus::budget, "The most for weights, activations and state.");
    all.add("memory_used_bytes", &SchedulerStatus::bytes_in_use, "How much of that is in use.");
    all.add("model_loaded", &ModelStatus::is_loaded, "1 if the model is in memory.");
    all.add("model_loads_total", &ModelStatus::loads, "Times that the model was loaded.");
    all.add("model_bytes", &ModelStatus::fixed_bytes, "Weights and activations in memory.");
    all.add("state_bytes", &ModelStatus::state_bytes, "Pages, slots and images, running or cached.");
    all.add("cache_entries", &ModelStatus::cache_entries, "Sequences in the prefix cache.");
    all.add("stray_pages", &ModelStatus::stray_pages, "Pages and slots that the last audit could not account for.");
    all.add("cache_dir_bytes", &SchedulerStatus::saved_bytes, "Saved state in --cache-dir.");
    all.add("cache_dir_damaged_total", &SchedulerStatus::damaged_pieces, "Files there that were dropped as damaged.");
    all.begin("http_responses_total", "Replies, by status.");
    for (const auto& [status, count] : call.service().replies.by_status())
        all.add_labelled("code", std::to_string(status), count);
    call.connection().reply(200, "text/plain; version=0.0.4; charset=utf-8", all.text());
}

/// The port takes no connection until the first model is loaded, nor once the server is draining.
void health(Call& call) { call.reply({{"status", "ok"}}); }

}  // namespace

std::vector<Route> monitoring_routes() {
    return {{"GET", "/health", health, &kOpenAiDialect, /*needs_key=*/false},
            {"GET", "/v1/health", health, &kOpenAiDialect, /*needs_key=*/false},
            {"GET", "/metrics", metrics, &kOpenAiDialect}};
}

}  // namespace quern::server
