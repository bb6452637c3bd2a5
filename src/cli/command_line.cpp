#include "cli/command_line.h"

#include <map>
#include <set>

#include "base/environment.h"
#include "cli/commands.h"
#include "cli/shell_files.h"

namespace quern::cli {

namespace {

constexpr auto kModelHelp = "MODEL is a GGUF file, a safetensors folder, owner/repo[:QUANT] or Ollama's name.";

enum class Models { One, Other };
enum class Ranks { One, Any };

struct CommandEntry {
    const char* name;
    DeclareCommand declare;
    Models models;  ///< A command that takes none, or several, sees to that itself.
    Ranks ranks;
    const char* purpose;
};

constexpr CommandEntry kCommands[] = {
    {"run", declare_run, Models::One, Ranks::Any, "Chat, or answer PROMPT and piped input"},
    {"serve", declare_serve, Models::Other, Ranks::Any, "Serve a chat page and the usual HTTP APIs"},
    {"embed", declare_embed, Models::One, Ranks::One, "Turn texts into vectors, or rank them"},
    {"pull", declare_pull, Models::One, Ranks::One, "Download or update a model"},
    {"list", declare_list, Models::Other, Ranks::One, "List the models on this machine"},
    {"show", declare_show, Models::One, Ranks::One, "Describe a model, and where it would run"},
    {"rm", declare_remove, Models::One, Ranks::One, "Delete a downloaded model"},
    {"bench", declare_bench, Models::One, Ranks::Any, "Measure prefill and decode speed"},
    {"perplexity", declare_perplexity, Models::One, Ranks::One, "Score a text, or compare two models on it"},
    {"imatrix", declare_imatrix, Models::One, Ranks::One, "Gather an importance matrix for quantizing"},
    {"quantize", declare_quantize, Models::One, Ranks::One, "Write a model as a GGUF file of some type"},
    {"logits", declare_logits, Models::One, Ranks::Any, "Write the logits for token ids"},
    {"tokenize", declare_tokenize, Models::One, Ranks::One, "Turn standard input into a JSON array of ids"},
    {"template", declare_template, Models::One, Ranks::One, "Render a chat template over JSON variables"},
};

void add_commands(Parser& parser, Arguments& arguments) {
    for (const CommandEntry& entry : kCommands) {
        Flags flags = parser.add_command(entry.name, entry.purpose);
        if (entry.models == Models::One)
            flags.positional("MODEL", [&](const std::string& text) { arguments.model = text; }).required();
        flags.when_chosen([&arguments, &entry, command = entry.declare(flags, arguments)] {
            arguments.command = command;
            arguments.can_use_ranks = entry.ranks == Ranks::Any;
        });
    }
}

/// llama.cpp has long flags with one dash, which CLI11 would read as a short flag with its value attached. Those that
/// quern has get their own spelling, and the rest a second dash, so that they are refused by name.
Words words_for_parser(int argc, char** argv) {
    const std::map<std::string, std::string> renamed{
        {"-sys", "--system"},          {"-ub", "--chunk"},        {"-np", "--parallel"},
        {"-no-cnv", "--raw"},          {"-mm", "--mmproj"},       {"-ctk", "--cache-type-k"},
        {"-ctv", "--cache-type-v"},    {"-dev", "--device"},      {"-ngl", "--n-gpu-layers"},
        {"-cmoe", "--cpu-moe"},        {"-ncmoe", "--n-cpu-moe"}, {"-ot", "--override-tensor"},
        {"-mg", "--main-gpu"},         {"-ts", "--tensor-split"}, {"-sm", "--split-mode"},
        {"-jf", "--json-schema-file"}, {"-rea", "--reasoning"},   {"-md", "--draft"}};
    const std::set<std::string> takes_any_text{"-r",        "--stop",   "--reverse-prompt", "-p",
                                               "--prompt",  "--system", "--system-prompt",  "--regex",
                                               "--grammar", "--query"};
    const auto is_long_flag = [](const std::string& word) {
        return word.size() > 2 && word[0] == '-' && word[1] != '-' &&
               word.find_first_not_of("-abcdefghijklmnopqrstuvwxyz") == std::string::npos;
    };
    std::vector<std::string> words(argv + 1, argv + argc);
    std::map<std::string, std::string> as_typed;
    for (auto word = words.begin(); word != words.end() && *word != "--"; ++word) {
        const std::string typed = *word;
        if (is_long_flag(typed)) *word = renamed.contains(typed) ? renamed.at(typed) : "-" + typed;
        as_typed.emplace(*word, typed);
        if (takes_any_text.contains(*word) && word + 1 != words.end()) ++word;
    }
    join_adapter_values(words);
    if (!words.empty() && words.front() == "help") {
        words.erase(words.begin());
        words.emplace_back("--help");
    }
    return {std::move(words), std::move(as_typed)};
}

}  // namespace

std::variant<Arguments, int> parse_command_line(int argc, char** argv) {
    Arguments arguments;
    arguments.engine.instruction_set = process_environment("QUERN_ISA").value_or("");

    Parser parser("quern runs language models on your own hardware.", kModelHelp);
    add_commands(parser, arguments);
    parser.add_query("--completion", {"bash", "zsh", "fish"},
                     [&](const std::string& shell) { return completion_for(shell, parser.summarize()); });
    parser.add_query("--man-page", {}, [&](const std::string& /*none*/) { return man_page(parser.summarize()); });
    if (const std::optional<int> status = parser.parse(words_for_parser(argc, argv))) return *status;
    if (arguments.run.max_tokens == -1) arguments.run.max_tokens.reset();  // llama.cpp's "no limit"
    arguments.engine.quantizes_at_load = arguments.quant.mix.has_value();
    return arguments;
}

}  // namespace quern::cli
