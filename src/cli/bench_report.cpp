#include "cli/bench_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "backend/cuda/gpu.h"
#include "base/byte_size.h"
#include "base/json.h"
#include "cli/terminal.h"

namespace quern::cli {

namespace {

constexpr double kGiga = 1e9;

double median(std::vector<double> values) {
    std::ranges::sort(values);
    return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

double per_step(double total, const BenchPhase& phase) { return total / static_cast<double>(phase.steps); }

Cost cost_per_token(const BenchPhase& phase) {
    Cost cost;
    for (const OpTotal& op : phase.ops) cost += op.cost;
    return {cost.bytes / phase.tokens, cost.operations / phase.tokens};
}

struct Rates {
    Rates(const Cost& cost, double seconds)
        : gbps(seconds > 0 ? cost.bytes / seconds / kGiga : 0),
          gops(seconds > 0 ? cost.operations / seconds / kGiga : 0) {}
    /// At the median speed.
    explicit Rates(const BenchPhase& phase) : Rates(cost_per_token(phase), 1 / median(phase.speeds)) {}

    double gbps;
    double gops;
};

/// The ops, and then the rest of the time, which is mostly sampling.
std::vector<OpTotal> profile_of(const BenchPhase& phase) {
    std::vector<OpTotal> profile = phase.ops;
    double rest = phase.seconds;
    for (const OpTotal& op : phase.ops) rest -= op.seconds;
    profile.push_back({{"between ops", "", ""}, phase.steps, rest});
    return profile;
}

/// In bytes, and in operations, for each second. 0 for one that was not measured.
Cost ceilings_of(const BenchReport& report) {
    if (report.gpu_ceilings) return {report.gpu_ceilings->memory_rate, report.gpu_ceilings->matrix_rate};
    return report.ceilings ? Cost{report.ceilings->read_rate, report.ceilings->int8_rate} : Cost();
}

std::vector<std::string> gpus_of(const Placement& placement) {
    std::vector<std::string> models;
    for (int device = 1; device < placement.device_count(); ++device) {
        if (placement.uses(device)) models.push_back(placement.gpu(device).facts().model);
    }
    return models;
}

std::string phase_text(std::string_view name, const BenchPhase& phase, int tokens, const Cost& ceilings) {
    if (phase.speeds.empty()) return "";
    const Rates rates(phase);
    const auto share = [&](double rate, double ceiling) {
        return ceiling > 0 ? fmt::format(" ({:.0f}%)", 100 * rate * kGiga / ceiling) : "";
    };
    return fmt::format("{:7} {:9.2f} tokens/s over {} tokens, {:.1f} GB/s{}, {:.1f} GOP/s{}\n", name,
                       median(phase.speeds), tokens, rates.gbps, share(rates.gbps, ceilings.bytes), rates.gops,
                       share(rates.gops, ceilings.operations));
}

std::string traffic_text(std::string_view name, const BenchPhase& phase) {
    if (phase.traffic.messages == 0) return "";
    return fmt::format("traffic {:9.0f} bytes in {:.3g} messages for each token of {}\n",
                       static_cast<double>(phase.traffic.bytes) / phase.tokens,
                       static_cast<double>(phase.traffic.messages) / phase.tokens, name);
}

std::string profile_text(std::string_view name, const BenchPhase& phase) {
    if (phase.speeds.empty()) return "";
    std::string text = fmt::format("\n{}, per step\n share        ms  calls    GB/s   GOP/s  op\n", name);
    for (const OpTotal& op : profile_of(phase)) {
        const Rates rates(op.cost, op.seconds);
        const auto shown = [](double rate) { return rate > 0 ? fmt::format("{:.1f}", rate) : ""; };
        text += fmt::format("{:5.1f}% {:9.3f} {:6.4g} {:>7} {:>7}  {}", 100 * op.seconds / phase.seconds,
                            per_step(1000 * op.seconds, phase), per_step(static_cast<double>(op.calls), phase),
                            shown(rates.gbps), shown(rates.gops), op.label.kind);
        for (const std::string& detail : {op.label.type, op.label.shape}) text += detail.empty() ? "" : " " + detail;
        text += '\n';
    }
    return text;
}

Json profile_json(const BenchPhase& phase) {
    Json ops = Json::array();
    for (const OpTotal& op : profile_of(phase)) {
        const Rates rates(op.cost, op.seconds);
        ops.push_back({{"op", op.label.kind},
                       {"type", op.label.type},
                       {"shape", op.label.shape},
                       {"share", op.seconds / phase.seconds},
                       {"ms_per_step", per_step(1000 * op.seconds, phase)},
                       {"calls_per_step", per_step(static_cast<double>(op.calls), phase)},
                       {"gbps", rates.gbps},
                       {"gops", rates.gops}});
    }
    return ops;
}

/// Its keys start with its name. For a phase that was left out, each figure is null.
void add_phase(Json& json, const std::string& name, const BenchPhase& phase, bool with_profile) {
    const auto add = [&](const char* key, auto figure) {
        json[name + key] = phase.speeds.empty() ? Json() : Json(figure());
    };
    add("_tps", [&] { return median(phase.speeds); });
    json[name + "_runs"] = phase.speeds;
    add("_gbps", [&] { return Rates(phase).gbps; });
    add("_gops", [&] { return Rates(phase).gops; });
    add("_bytes_per_token", [&] { return cost_per_token(phase).bytes; });
    add("_operations_per_token", [&] { return cost_per_token(phase).operations; });
    if (phase.drafts.tried > 0)
        json.update({{"draft_tokens", phase.drafts.tried}, {"draft_accepted", phase.drafts.accepted}});
    if (phase.expert_uses > 0)
        json.update({{name + "_expert_uses", phase.expert_uses}, {name + "_expert_reads", phase.expert_reads}});
    if (phase.traffic.messages > 0) {
        add("_messages_per_token", [&] { return static_cast<double>(phase.traffic.messages) / phase.tokens; });
        add("_sent_bytes_per_token", [&] { return static_cast<double>(phase.traffic.bytes) / phase.tokens; });
    }
    if (with_profile) add("_profile", [&] { return profile_json(phase); });
}

}  // namespace

std::string bench_text(const BenchReport& report, const Arguments& arguments) {
    std::string text;
    if (report.image_seconds)
        text += fmt::format("images  {:9.2f} s for {}\n", *report.image_seconds, arguments.images.size());
    text += phase_text("prefill", report.prefill, report.asked.prompt_tokens, ceilings_of(report));
    text += phase_text("decode", report.decode, report.asked.generated_tokens, ceilings_of(report));
    const BenchPhase& decode = report.decode;
    if (decode.drafts.tried > 0)
        text += fmt::format("drafts  {:9} accepted of {} tokens\n", decode.drafts.accepted, decode.drafts.tried);
    if (decode.expert_uses > 0)
        text +=
            fmt::format("experts {:9} read from disk for {} uses in decode\n", decode.expert_reads, decode.expert_uses);
    text += traffic_text("prefill", report.prefill) + traffic_text("decode", decode);
    if (const std::optional<Ceilings>& ceilings = report.ceilings) {
        text +=
            fmt::format("ceiling {:9.1f} GB/s reading {}, {:.1f} GOP/s in int8 with {}\n", ceilings->read_rate / kGiga,
                        format_bytes(ceilings->buffer_bytes), ceilings->int8_rate / kGiga, ceilings->instruction_set);
    }
    if (const auto& ceilings = report.gpu_ceilings) {
        text +=
            fmt::format("ceiling {:9.1f} GB/s copying on the GPU, {:.1f} GOP/s in {} with cuBLAS\n",
                        ceilings->memory_rate / kGiga, ceilings->matrix_rate / kGiga, type_name(ceilings->matrix_type));
    }
    if (report.placement.uses_gpu()) {
        text += fmt::format("on      {}{}\n", fmt::join(gpus_of(report.placement), " and "),
                            report.placement.uses(Placement::kCpu) ? " and the CPU" : "");
    }
    text += fmt::format("memory  {:>9} at its peak, for {} of weights\n", format_bytes(report.peak_bytes),
                        format_bytes(report.weight_bytes));
    for (size_t rank = 1; rank < report.peak_bytes_by_rank.size(); ++rank)
        text += fmt::format("        {:>9} on rank {}\n", format_bytes(report.peak_bytes_by_rank[rank]), rank);
    if (report.asked.profile) text += profile_text("prefill", report.prefill) + profile_text("decode", report.decode);
    return text;
}

std::string bench_json(const BenchReport& report, const Arguments& arguments) {
    const BenchFlags& bench = report.asked;
    Json json;
    add_phase(json, "prefill", report.prefill, bench.profile);
    add_phase(json, "decode", report.decode, bench.profile);
    const auto measured = [](double rate) { return rate > 0 ? Json(rate / kGiga) : Json(); };
    json.update({{"read_ceiling_gbps", measured(ceilings_of(report).bytes)},
                 {"int8_ceiling_gops", measured(report.ceilings ? report.ceilings->int8_rate : 0)},
                 {"gpu_ceiling_gops", measured(report.gpu_ceilings ? report.gpu_ceilings->matrix_rate : 0)},
                 {"gpus", gpus_of(report.placement)},
                 {"prompt_tokens", bench.prompt_tokens},
                 {"generated_tokens", bench.generated_tokens},
                 {"depth", bench.depth},
                 {"parallel", arguments.engine.sequences},
                 {"threads", report.threads},
                 {"image_seconds", report.image_seconds ? Json(*report.image_seconds) : Json()},
                 {"peak_memory_bytes", report.peak_bytes},
                 {"weight_bytes", report.weight_bytes}});
    if (!report.peak_bytes_by_rank.empty()) json["peak_memory_bytes_by_rank"] = report.peak_bytes_by_rank;
    return json.dump() + '\n';
}

}  // namespace quern::cli
