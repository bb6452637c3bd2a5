#include "cli/device_flags.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "backend/cuda/gpu.h"
#include "backend/cuda/self_test.h"
#include "base/ascii.h"
#include "base/signals.h"
#include "cli/terminal.h"

namespace quern::cli {

namespace {

constexpr int kAllLayers = std::numeric_limits<int>::max();

/// CUDA0, cuda0 or cuda:0.
std::optional<int> parse_gpu(const std::string& text) {
    const std::string name = ascii_lower(text);
    if (!name.starts_with("cuda")) return std::nullopt;
    const std::optional<int> index = parse_number<int>(name.substr(name.starts_with("cuda:") ? 5 : 4));
    return index >= 0 ? index : std::nullopt;
}

std::optional<int> parse_layers(const std::string& text) {
    if (text == "auto" || text == "-1") return std::nullopt;
    const std::optional<int> layers = text == "all" ? kAllLayers : parse_number<int>(text);
    if (layers >= 0) return layers;
    throw WrongUsage(fmt::format("-ngl takes a number of layers, all or auto, not '{}'", text));
}

std::vector<double> parse_shares(std::string text) {
    const std::string given = text;
    std::ranges::replace(text, '/', ',');
    std::vector<double> shares;
    for (const std::string& item : parse_list(text)) shares.push_back(parse_number<double>(item).value_or(-1));
    if (!std::ranges::all_of(shares, [](double share) { return share >= 0 && share <= 1e15; }) ||
        std::ranges::max(shares) == 0)
        throw WrongUsage(
            fmt::format("--tensor-split takes a share for each GPU or rank, such as 3,1, not '{}'", given));
    return shares;
}

/// As a Placement numbers it.
int device_of(int index, const cuda::Gpus& gpus) {
    std::vector<std::string> names;
    for (const auto& gpu : gpus) {
        names.push_back(gpu->name());
        if (gpu->facts().index == index) return static_cast<int>(names.size());
    }
    fail("there is no CUDA{} to use; choose among {}", index, fmt::join(names, ", "));
}

}  // namespace

void DeviceFlags::set_device(const std::string& text) {
    const std::string name = ascii_lower(text);
    listed_.clear();
    kind_ = name == "auto" ? Kind::Auto : name == "cpu" || name == "none" ? Kind::Cpu : Kind::Cuda;
    if (kind_ != Kind::Cuda || name == "cuda") return;
    for (const std::string& item : parse_list(text)) {
        const std::optional<int> index = parse_gpu(item);
        if (!index || std::ranges::count(listed_, *index) > 0)
            throw WrongUsage(
                fmt::format("--device takes auto, cpu, cuda or a list such as CUDA0,CUDA1, not '{}'", text));
        listed_.push_back(*index);
    }
}

/// A pattern may have commas of its own, so only one that follows a device ends an item.
void DeviceFlags::add_overrides(const std::string& text) {
    std::string_view rest = text;
    do {
        const size_t equals = rest.find('=');
        const size_t end = std::min(rest.find(',', equals), rest.size());
        const std::string device(equals < end ? trimmed(rest.substr(equals + 1, end - equals - 1)) : "");
        const std::optional<int> gpu = ascii_lower(device) == "cpu" ? kCpu : parse_gpu(device);
        if (!gpu || equals == 0)
            throw WrongUsage(fmt::format("-ot takes PATTERN=CPU or PATTERN=CUDA0, not '{}'", text));
        overrides_.push_back({std::string(trimmed(rest.substr(0, equals))), *gpu});
        rest.remove_prefix(std::min(end + 1, rest.size()));
    } while (!rest.empty());
}

void DeviceFlags::declare(Flags& flags) {
    flags.add("--device", "D", "auto, cpu, cuda or CUDA0,...; also -ngl, --split",
              [this](const std::string& text) { set_device(text); });
    const auto hidden = [&](const std::string& names, const Flags::Take& take) {
        flags.add(names, "", "", take).hidden();
    };
    hidden("--n-gpu-layers,--gpu-layers", [this](const std::string& text) { layers_ = parse_layers(text); });
    hidden("--override-tensor", [this](const std::string& text) { add_overrides(text); });
    hidden("--tensor-split", [this](const std::string& text) { shares_ = parse_shares(text); });
    flags.toggle("--cpu-moe", has_cpu_experts_, "").hidden();
    flags.number("--n-cpu-moe", cpu_expert_layers_, 0, 1 << 16, "").hidden();
    flags.number("--main-gpu", main_gpu_, 0, 1 << 16, "").hidden();
    flags
        .choice("--split-mode,--split", {"layer", "tensor", "none"}, "",
                [this](const std::string& mode) {
                    uses_one_gpu_ = mode == "none";
                    if (!uses_one_gpu_) split_ = mode == "layer" ? mpi::Split::Layer : mpi::Split::Tensor;
                })
        .hidden();
}

bool DeviceFlags::counts_gpus() const {
    return !listed_.empty() || !shares_.empty() || main_gpu_ ||
           std::ranges::any_of(overrides_, [](const Override& item) { return item.gpu != kCpu; });
}

bool DeviceFlags::asks_for_gpu() const { return kind_ == Kind::Cuda || layers_ > 0 || counts_gpus(); }

void DeviceFlags::require_cpu(std::string_view work) const {
    if (kind_ == Kind::Cuda) fail("{} runs on the CPU only; use --device cpu", work);
    if (kind_ == Kind::Auto && asks_for_gpu()) note(fmt::format("quern: {} runs on the CPU only", work));
}

cuda::Gpus DeviceFlags::find() const {
    const cuda::FoundGpus found = cuda::find_gpus();
    if (found.gpus.empty()) {
        if (kind_ == Kind::Cuda) fail("there is no GPU to use: {}; use --device cpu", found.why_none);
        if (found.is_fault || asks_for_gpu())
            note(fmt::format("quern: there is no GPU to use: {}; using the CPU", found.why_none));
        return {};
    }
    cuda::Gpus gpus = listed_.empty() ? found.gpus : cuda::Gpus();
    for (const int index : listed_) gpus.push_back(found.gpus[device_of(index, found.gpus) - 1]);
    if (std::cmp_greater_equal(main_gpu_.value_or(0), gpus.size()))
        fail("--main-gpu is {}, and there are {} GPUs; count from 0", *main_gpu_, gpus.size());
    if (shares_.size() > gpus.size())
        fail("--tensor-split has {} shares for {} GPUs; give one for each", shares_.size(), gpus.size());
    return uses_one_gpu_ ? cuda::Gpus{gpus[main_gpu_.value_or(0)]} : gpus;
}

void DeviceFlags::apply_to(DeviceOptions& options) const {
    options.layers = layers_;
    options.is_required = kind_ == Kind::Cuda && layers_ != 0;
    options.cpu_expert_layers = has_cpu_experts_ ? kAllLayers : cpu_expert_layers_;
    for (const auto& [pattern, gpu] : overrides_)
        options.overrides.push_back({pattern, gpu == kCpu ? Placement::kCpu : device_of(gpu, options.gpus)});
    if (uses_one_gpu_) return;
    options.spreads = !listed_.empty();
    if (main_gpu_) options.main_device = *main_gpu_ + 1;
    options.shares = shares_;
    if (!shares_.empty()) options.shares.resize(options.gpus.size());
}

DeviceOptions DeviceFlags::choose() const {
    if (kind_ == Kind::Cpu || (layers_ == 0 && !asks_for_gpu())) return {};
    const DeferredSignals for_the_drivers_threads({SIGINT});
    DeviceOptions options;
    options.gpus = find();
    if (options.gpus.empty()) return {};
    std::vector<std::string> faults;
    std::erase_if(options.gpus, [&](const auto& gpu) {
        const std::optional<std::string> fault = cuda::self_test(gpu);
        if (fault)
            faults.push_back(fmt::format("{} ({}) failed its self-test: {}", gpu->name(), gpu->facts().model, *fault));
        return fault.has_value();
    });
    // Flags that count GPUs would mean something else with one left out.
    if (counts_gpus() && !faults.empty()) options.gpus.clear();
    for (const std::string& fault : faults)
        note(fmt::format("quern: {}; using {}", fault, options.gpus.empty() ? "the CPU" : "the other GPUs"));
    if (options.gpus.empty()) return {};
    if (!options.gpus.front()->facts().has_cublas) note("quern: cuBLAS is not installed, so prompts will be slower");
    apply_to(options);
    return options;
}

std::shared_ptr<const cuda::Gpu> DeviceFlags::choose_for_rank(int rank_on_host) const {
    if (has_cpu_experts_ || cpu_expert_layers_ > 0 || !overrides_.empty() || main_gpu_)
        fail("a rank has its whole share on one device; leave out -ot, --cpu-moe and --main-gpu");
    if (kind_ == Kind::Cpu || layers_ == 0) return nullptr;
    const DeferredSignals for_the_drivers_threads({SIGINT});
    DeviceFlags own = *this;
    own.shares_.clear();  // they are the ranks'
    const cuda::Gpus gpus = own.find();
    if (gpus.empty()) return nullptr;
    if (layers_ && layers_ != kAllLayers && rank_on_host == 0)
        note("quern: a rank has its whole share on its GPU, whatever the number after -ngl");
    const std::shared_ptr<const cuda::Gpu>& gpu = gpus[rank_on_host % gpus.size()];
    if (const std::optional<std::string> fault = cuda::self_test(gpu))
        fail("{} ({}) failed its self-test: {}; use --device cpu", gpu->name(), gpu->facts().model, *fault);
    return gpu;
}

}  // namespace quern::cli
