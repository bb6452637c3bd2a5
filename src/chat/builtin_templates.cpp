#include "chat/builtin_templates.h"

#include <algorithm>

namespace quern {

namespace {

// Prints nothing. It refuses what these formats cannot express, and defines `text_of`, `turns` (the messages that are
// not the system's) and `system` (the text of those that are, each followed by a blank line). A format that takes
// images tells `text_of` what stands for one.
constexpr std::string_view kPrelude = R"(
{%- if tools or documents %}{{ raise_exception('built-in templates take no tools or documents') }}{% endif %}
{%- macro text_of(message, image=none) %}
    {%- if message.content is string %}{{ message.content }}{% else %}
        {%- for part in message.content %}
            {%- if part.type == 'text' %}{{ part.text }}
            {%- elif part.type == 'image' and image %}{{ image }}
            {%- else %}{{ raise_exception('this format takes only text' ~ (' and images' if image)) }}{% endif %}
        {%- endfor %}
    {%- endif %}
{%- endmacro %}
{%- for message in messages if message.tool_calls or message.role not in ['system', 'user', 'assistant'] %}
    {{- raise_exception('built-in templates take only system, user and assistant messages, without tool calls') }}
{%- endfor %}
{%- set turns = messages | rejectattr('role', 'eq', 'system') | list %}
{%- set system %}
    {%- for message in messages if message.role == 'system' %}{{ text_of(message) ~ '\n\n' }}{% endfor %}
{%- endset %}
{%- macro require_user_turn(turn) %}
    {%- if system and (turn is undefined or turn.role != 'user') %}
        {{- raise_exception('this format needs a user message to carry the system message') }}
    {%- endif %}
{%- endmacro %}
)";

constexpr std::string_view kChatMl = R"(
{%- for message in messages %}
    {{- '<|im_start|>' ~ message.role ~ '\n' ~ text_of(message) ~ '<|im_end|>\n' }}
{%- endfor %}
{{- '<|im_start|>assistant\n' if add_generation_prompt }})";

constexpr std::string_view kGemma = R"(
{{- require_user_turn(turns | first) ~ '<bos>' }}
{%- for turn in turns %}
    {{- '<start_of_turn>' ~ ('user' if turn.role == 'user' else 'model') ~ '\n' }}
    {{- (system if loop.first) ~ text_of(turn) | trim ~ '<end_of_turn>\n' }}
{%- endfor %}
{{- '<start_of_turn>model\n' if add_generation_prompt }})";

constexpr std::string_view kLlama3 = R"(
{%- macro header(role) %}{{ '<|start_header_id|>' ~ role ~ '<|end_header_id|>\n\n' }}{% endmacro %}
{{- '<|begin_of_text|>' }}
{%- for message in messages %}
    {{- header(message.role) ~ text_of(message, '<|image|>') | trim ~ '<|eot_id|>' }}
{%- endfor %}
{{- header('assistant') if add_generation_prompt }})";

// The system text goes in front of the last user message.
constexpr std::string_view kMistralV3Tekken = R"(
{%- set last_request = turns | selectattr('role', 'eq', 'user') | list | last %}
{{- require_user_turn(last_request) ~ '<s>' }}
{%- for turn in turns %}
    {%- if turn.role == 'user' %}
        {{- '[INST]' ~ (system if turn is sameas last_request) ~ text_of(turn) ~ '[/INST]' }}
    {%- else %}
        {{- text_of(turn) ~ '</s>' }}
    {%- endif %}
{%- endfor %})";

constexpr std::string_view kMistralV7Tekken = R"(
{%- set around = {'system': ['[SYSTEM_PROMPT]', '[/SYSTEM_PROMPT]'], 'user': ['[INST]', '[/INST]'],
                  'assistant': ['', '</s>']} %}
{{- '<s>' }}
{%- for message in messages %}
    {{- around[message.role] | join(text_of(message)) }}
{%- endfor %})";

constexpr std::string_view kPhi3 = R"(
{%- for message in messages %}
    {{- '<|' ~ message.role ~ '|>\n' ~ text_of(message) ~ '<|end|>\n' }}
{%- endfor %}
{{- '<|assistant|>\n' if add_generation_prompt }})";

// For an encoder and decoder, which answer one text at a time.
constexpr std::string_view kPlain = R"(
{%- set last_request = turns | selectattr('role', 'eq', 'user') | list | last %}
{{- require_user_turn(last_request) ~ system ~ (text_of(last_request) if last_request) ~ eos_token }})";

// A blank line ends a turn, so none may stay inside a message. The space after the last colon is part of the model's
// first token.
constexpr std::string_view kRwkvWorld = R"(
{{- bos_token }}
{%- for message in messages %}
    {%- set lines = (text_of(message) | trim | replace('\r\n', '\n')).split('\n') %}
    {{- message.role | capitalize ~ ': ' ~ lines | select | join('\n') ~ '\n\n' }}
{%- endfor %}
{{- 'Assistant:' if add_generation_prompt }})";

constexpr std::string_view kSeedOss = R"(
{%- for message in messages %}
    {%- set text = text_of(message) | trim if message.role == 'assistant' else text_of(message) %}
    {{- '<seed:bos>' ~ message.role ~ '\n' ~ text ~ '<seed:eos>' }}
{%- endfor %}
{{- '<seed:bos>assistant\n' if add_generation_prompt }})";

// The names are the ones that GGUF files use in place of a template.
constexpr BuiltinTemplate kBuiltinTemplates[] = {
    {"chatml", kChatMl},
    {"gemma", kGemma},
    {"llama3", kLlama3},
    {"mistral-v3-tekken", kMistralV3Tekken},
    {"mistral-v7-tekken", kMistralV7Tekken},
    {"phi3", kPhi3},
    {"plain", kPlain},
    {"rwkv-world", kRwkvWorld},
    {"seed_oss", kSeedOss},
};

}  // namespace

std::string BuiltinTemplate::source() const { return std::string(kPrelude).append(body); }

std::span<const BuiltinTemplate> builtin_templates() { return kBuiltinTemplates; }

const BuiltinTemplate* find_builtin_template(std::string_view name) {
    const auto* found = std::ranges::find(kBuiltinTemplates, name, &BuiltinTemplate::name);
    return found == std::end(kBuiltinTemplates) ? nullptr : found;
}

}  // namespace quern
