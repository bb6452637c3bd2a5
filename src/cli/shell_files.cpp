#include "cli/shell_files.h"

#include <fmt/format.h>

namespace quern::cli {

namespace {

// The second word is a command, a word with a dash is a flag, and any other is a file or a stored model.

constexpr auto kBash = R"(_quern() {{
    local word=${{COMP_WORDS[COMP_CWORD]}} words
    if ((COMP_CWORD == 1)); then
        words='{}'
    elif [[ $word == -* ]]; then
        case ${{COMP_WORDS[1]}} in
{}        esac
    else
        mapfile -t COMPREPLY < <(compgen -f -- "$word")
        ((COMP_CWORD > 2)) || words=$("$1" list 2>/dev/null | cut -d ' ' -f 1)
        ((${{#COMPREPLY[@]}} == 0)) || compopt -o filenames 2>/dev/null
    fi
    mapfile -t -O "${{#COMPREPLY[@]}}" COMPREPLY < <(compgen -W "$words" -- "$word")
}}
complete -F _quern quern
)";

constexpr auto kZsh = R"(#compdef quern
if ((CURRENT == 2)); then
    compadd -- {}
elif [[ $PREFIX == -* ]]; then
    case $words[2] in
{}    esac
else
    ((CURRENT > 3)) || compadd -- $(quern list 2>/dev/null | cut -d ' ' -f 1)
    _files
fi
)";

constexpr auto kManHead = R"(.TH QUERN 1 "" "quern {}"
.nh
.ad l
.SH NAME
quern \- run open language models on your own hardware
.SH SYNOPSIS
.B quern
.I COMMAND
.RI [ MODEL ]
.RI [ FLAGS ]
.SH DESCRIPTION
.I MODEL
is a GGUF file, a safetensors folder, owner/repo[:QUANT] on the Hugging Face hub, or a name in the Ollama store.
Results go to standard output, and all else to standard error.
.SH COMMANDS
Each command has its help here, and then the flags that help does not list.
.I docs/command\-line.md
in the manual, and the pages that it links to, say what they do.
)";

constexpr auto kManTail = R"(.SH ENVIRONMENT
.TP
.BR HF_HOME ", " HF_TOKEN ", " HF_HUB_OFFLINE
Where downloads are kept, the token for gated models, and whether to stay offline.
.TP
.B OLLAMA_MODELS
The Ollama store.
.TP
.B QUERN_API_KEY
The key that the server requires.
.TP
.B QUERN_ISA
An instruction set to use in place of the fastest.
.SH EXIT STATUS
0 for success, 1 for a failure, and 2 for wrong usage.
.SH SEE ALSO
The manual in
.IR /usr/share/doc/quern ,
and there
.I docs/command\-line.md
first.
)";

std::string fish_completion(std::span<const CommandSummary> commands) {
    std::string text =
        "complete -c quern -n 'test (count (commandline -opc)) = 2' -a '(quern list 2>/dev/null | cut -d \" \" -f "
        "1)'\n";
    for (const auto& [name, purpose, help, flags, hidden] : commands) {
        text += fmt::format("complete -c quern -f -n __fish_use_subcommand -a {} -d \"{}\"\n", name, purpose);
        for (const std::string& flag : flags) {
            text += fmt::format("complete -c quern -n '__fish_seen_subcommand_from {}' {} {}\n", name,
                                flag.starts_with("--") ? "-l" : "-s", flag.substr(flag.find_first_not_of('-')));
        }
    }
    return text;
}

std::string escaped_for_roff(std::string_view text) {
    std::string escaped;
    for (const char c : text) escaped += c == '\\' ? "\\e" : c == '-' ? "\\-" : c == '\n' ? "\n\\&" : std::string(1, c);
    return escaped;
}

}  // namespace

std::string completion_for(const std::string& shell, std::span<const CommandSummary> commands) {
    if (shell == "fish") return fish_completion(commands);
    std::string names;
    std::string cases;
    for (const CommandSummary& command : commands) {
        names += command.name + " ";
        cases +=
            fmt::format(fmt::runtime(shell == "bash" ? "        {}) words='{}' ;;\n" : "    {}) compadd -- {} ;;\n"),
                        command.name, fmt::join(command.flags, " "));
    }
    return fmt::format(fmt::runtime(shell == "bash" ? kBash : kZsh), names, cases);
}

std::string man_page(std::span<const CommandSummary> commands) {
    std::string text = fmt::format(kManHead, QUERN_VERSION);
    for (const CommandSummary& command : commands) {
        text += fmt::format(".SS {}\n.nf\n{}\n.fi\n", command.name, escaped_for_roff(command.help));
        if (command.hidden.empty()) continue;
        text += "Other flags:\n.RS 2\n";
        for (const std::string& flag : command.hidden) text += escaped_for_roff(flag) + "\n.br\n";
        text += ".RE\n";
    }
    return text + kManTail;
}

}  // namespace quern::cli
