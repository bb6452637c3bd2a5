// Commands that manage the models on this machine.
#include <fmt/core.h>

#include <algorithm>

#include "base/byte_size.h"
#include "cli/commands.h"
#include "cli/open_model.h"
#include "cli/terminal.h"
#include "hub/hub.h"

namespace quern::cli {

namespace {

void pull(const Arguments& arguments) { print(update_model(arguments.model).string() + "\n"); }

void list(const Arguments& /*arguments*/) {
    const std::vector<hub::StoredModel> models = hub::list({});
    if (models.empty()) note("No models yet; 'quern pull owner/repo' downloads one.");
    size_t width = 0;
    for (const hub::StoredModel& model : models) width = std::max(width, model.name.size());
    for (const hub::StoredModel& model : models) {
        print(fmt::format("{:<{}}  {:>8}  {}\n", model.name, width, format_bytes(model.bytes), model.store));
    }
}

void remove_model(const Arguments& arguments) {
    const uint64_t freed = hub::remove(arguments.model, {});
    note(fmt::format("Removed {} ({})", arguments.model, format_bytes(freed)));
}

}  // namespace

Command declare_pull(Flags& /*flags*/, Arguments& /*arguments*/) { return pull; }
Command declare_list(Flags& /*flags*/, Arguments& /*arguments*/) { return list; }
Command declare_remove(Flags& /*flags*/, Arguments& /*arguments*/) { return remove_model; }

}  // namespace quern::cli
