#include "server/served_model.h"

#include <sys/stat.h>

#include <algorithm>
#include <map>

namespace quern::server {

ServedModel::ServedModel(const Checkpoint& checkpoint, std::shared_ptr<const LoadableModel> to_load,
                         const std::string& template_choice)
    : ModelText(checkpoint, to_load->plan.pooling(), template_choice),
      loadable(std::move(to_load)),
      sampling(default_sampling(checkpoint)),
      family(checkpoint.family()),
      format(std::filesystem::is_directory(checkpoint.path) ? "safetensors" : "gguf") {
    std::map<std::string, int64_t> weights_by_type;
    for (const auto& [tensor_name, tensor] : checkpoint.tensors) {
        if (!tensor.is_runnable()) continue;
        parameters += tensor.elements();
        bytes += stored_bytes(tensor);
        weights_by_type[type_name(tensor.type)] += tensor.elements();
    }
    main_type = std::ranges::max_element(weights_by_type, {}, [](const auto& type) { return type.second; })->first;
    if (struct stat status{}; ::stat(checkpoint.path.c_str(), &status) == 0) modified = status.st_mtime;
}

std::vector<std::string> ServedModel::capabilities() const {
    if (plan().vocabulary() == 0) return {plan().pooling().kind == Pooling::Kind::Rank ? "rerank" : "embedding"};
    std::vector<std::string> names{"completion"};
    if (plan().senses().vision) names.emplace_back("vision");
    if (chat && !plan().senses().source) names.emplace_back("tools");
    if (chat && chat->traits().reasoning != nullptr) names.emplace_back("thinking");
    return names;
}

}  // namespace quern::server
