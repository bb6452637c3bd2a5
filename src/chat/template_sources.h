// Finds the text of chat templates: in a model's files, or wherever --chat-template points.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

namespace quern {

class Metadata;

struct TemplateSource {
    std::string origin;  ///< Names it in errors: "the chat template in FILE".
    std::string text;
};

/// By name. The main one is "default".
using TemplateSources = std::map<std::string, TemplateSource>;

bool has_jinja_tags(std::string_view text);

/// A known model that has no template gets the built-in one for its format.
TemplateSources templates_in_gguf(const Metadata& gguf);
TemplateSources templates_in_folder(const std::filesystem::path& folder);

TemplateSource read_template_file(const std::filesystem::path& path);

/// `choice` is, in this order: the name of one of the model's `own`, a built-in name, a file, or Jinja text.
TemplateSource choose_template(const std::string& choice, const TemplateSources& own);

/// "a, b, c", with the built-in ones last.
std::string list_template_names(const TemplateSources& own);

}  // namespace quern
