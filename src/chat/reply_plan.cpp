#include "chat/reply_plan.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/ascii.h"
#include "base/byte_order_mark.h"

namespace quern {

namespace {

using Symbol = grammar::Builder::Symbol;
using Start = ReplySyntax::Start;

grammar::Schema schema_of(const GivenSchema& given) { return {*given.json, given.path, given.is_strict}; }

/// A bare {"type": "object"} stands for any arguments.
grammar::Schema arguments_of(const Tool& tool) {
    grammar::Schema schema = schema_of(tool.parameters);
    for (const char* keyword : {"properties", "$ref", "allOf", "anyOf", "oneOf"})
        schema.is_closed = schema.is_closed || schema.json.contains(keyword);
    return schema;
}

Symbol build_form(grammar::Builder& builder, const AnswerForm& form) {
    if (form.kind == AnswerForm::Kind::Gbnf) return builder.gbnf(form.source, form.name);
    return form.kind == AnswerForm::Kind::Regex ? builder.regex(form.source, form.name)
                                                : builder.json(schema_of(form.schema));
}

/// Only the template's own last words count, so that no message can leave the reasoning open.
Start start_after(const MarkedText& prompt, const ReasoningFormat& format) {
    const std::string_view tail =
        std::string_view(prompt.text).substr(prompt.from_input.empty() ? 0 : prompt.from_input.back().end);
    const size_t open = tail.rfind(format.open);
    if (open != std::string_view::npos && tail.find(format.close, open) == std::string_view::npos)
        return Start::InReasoning;
    return trimmed(tail).ends_with(format.close) && !format.has_channels() ? Start::AfterReasoning : Start::Undecided;
}

/// The parser reads all that this allows in the way that it is meant.
class ReplyGrammar {
public:
    /// `shown` has all the tools that the prompt has, which `syntax` lacks if they may not be called.
    ReplyGrammar(const ReplySyntax& syntax, const ReplySyntax& shown, const ReplyWishes& wishes)
        : syntax_(syntax), shown_(shown), wishes_(wishes) {}

    std::shared_ptr<const grammar::Grammar> build() {
        const ReasoningFormat* format = syntax_.reasoning;
        Symbol reply = after_reasoning();
        if (format != nullptr && syntax_.start != Start::AfterReasoning) {
            const Symbol padding = builder_.literal(format->padding);
            Symbol reasoned =
                builder_.sequence({builder_.text_without({format->close}), builder_.literal(format->close),
                                   is_free() ? builder_.optional(padding) : padding, reply});
            if (syntax_.start == Start::Undecided) {
                reasoned = builder_.sequence({any_of({"", "\n"}), builder_.literal(format->open), reasoned});
                reasoned = builder_.choice({reasoned, reply});
            }
            reply = reasoned;
        }
        return builder_.finish(reply);
    }

private:
    bool must_call() const { return syntax_.calls != nullptr && wishes_.tools.choice == ToolUse::Choice::Required; }
    bool is_free() const { return !must_call() && !wishes_.form; }

    Symbol after_reasoning() {
        const ReasoningFormat* format = syntax_.reasoning;
        const bool has_channels = format != nullptr && format->has_channels();
        if (must_call()) return calls();
        const Symbol text = wishes_.form ? build_form(builder_, *wishes_.form) : free_text();
        const Symbol answer = has_channels ? builder_.sequence({builder_.literal(format->answer_open), text}) : text;
        if (syntax_.calls == nullptr) return answer;
        Symbol before_calls = builder_.literal("");
        if (is_free() && has_channels) {
            before_calls = builder_.optional(
                builder_.sequence({builder_.literal(format->remark_open), text, builder_.literal(format->close)}));
        } else if (is_free() && !syntax_.calls->trigger.empty()) {
            before_calls = text;
        }
        return builder_.choice({answer, builder_.sequence({before_calls, calls()})});
    }

    Symbol free_text() {
        const ReasoningFormat* format = syntax_.reasoning;
        std::vector<std::string> anywhere;
        std::vector<std::string> first;
        (shown_.calls->trigger.empty() ? first : anywhere) = shown_.triggers();
        if (format != nullptr && format->has_channels()) {
            anywhere.push_back(format->close);
            return builder_.text_without(anywhere);
        }
        if (format != nullptr) first.push_back(format->open);
        return builder_.text_without(anywhere, first);
    }

    Symbol any_of(const Spellings& spellings) {
        std::vector<Symbol> alternatives;
        for (const std::string_view spelling : spellings) {
            const size_t id = spelling.find(kCallId);
            alternatives.push_back(builder_.literal(spelling.substr(0, id)));
            if (id == std::string_view::npos) continue;
            alternatives.back() = builder_.sequence({alternatives.back(), builder_.regex("[A-Za-z0-9]{9}", "an id"),
                                                     builder_.literal(spelling.substr(id + kCallId.size()))});
        }
        return builder_.choice(alternatives);
    }

    Symbol calls() {
        const CallFormat& format = *syntax_.calls;
        const Symbol name_close = any_of(format.name_close);
        std::vector<Symbol> each;
        for (const Tool& tool : wishes_.tools.tools) {
            if (!syntax_.tools.contains(tool.name)) continue;
            const grammar::Schema schema = arguments_of(tool);
            const Symbol arguments = format.arguments == CallFormat::Arguments::Tagged
                                         ? builder_.tagged_object(schema, format.tags)
                                         : builder_.json_object(schema, format.notation);
            each.push_back(builder_.sequence({builder_.literal(tool.name), name_close, arguments}));
        }
        const Symbol call =
            builder_.sequence({any_of(format.call_open), builder_.choice(each), any_of(format.call_close)});
        std::vector<Symbol> parts{builder_.literal(format.section_open), call};
        if (format.is_parallel && wishes_.tools.is_parallel)
            parts.push_back(builder_.repeat(builder_.sequence({builder_.literal(format.separator), call}), 0));
        parts.push_back(builder_.literal(format.section_close));
        return builder_.sequence(parts);
    }

    const ReplySyntax& syntax_;
    const ReplySyntax& shown_;
    const ReplyWishes& wishes_;
    grammar::Builder builder_;
};

}  // namespace

AnswerForm AnswerForm::of_text(Kind kind, std::string_view text, const std::string& name) {
    AnswerForm form{.kind = kind, .source = std::string(without_byte_order_mark(text, name)), .name = name};
    if (kind == Kind::Schema) form.schema = {std::make_shared<const Json>(parse_json(form.source, name)), "schema"};
    return form;
}

ReplyPlan ReplyPlan::of_plain_text(const std::optional<AnswerForm>& form) {
    if (!form) return {};
    grammar::Builder builder;
    return {{.is_exact = true}, builder.finish(build_form(builder, *form))};
}

ReplyPlan ReplyPlan::of_turn(const ReasoningFormat* reasoning, const CallFormat& calls, const MarkedText& prompt,
                             std::string begun, const ReplyWishes& wishes) {
    const ToolUse& use = wishes.tools;
    ReplyPlan plan{{.reasoning = reasoning, .is_exact = wishes.form.has_value(), .begun = std::move(begun)}};
    ReplySyntax& syntax = plan.syntax;
    if (reasoning != nullptr) {
        syntax.start = start_after(prompt, *reasoning);
        plan.reasoning_budget = wishes.reasoning_budget;
    }
    ReplySyntax shown{.calls = &calls};
    for (const Tool& tool : use.tools) {
        shown.tools.try_emplace(tool.name);
        if (use.choice == ToolUse::Choice::None ||
            (!use.allowed.empty() && std::ranges::count(use.allowed, tool.name) == 0))
            continue;
        syntax.calls = &calls;
        syntax.tools.try_emplace(tool.name);
    }
    if (wishes.form || !use.tools.empty()) plan.grammar = ReplyGrammar(syntax, shown, wishes).build();
    // Only now, since the grammar's one budget bounds the cost of all the schemas together.
    for (const Tool& tool : use.tools) {
        if (calls.arguments == CallFormat::Arguments::Tagged && syntax.tools.contains(tool.name))
            syntax.tools[tool.name].emplace(arguments_of(tool));
    }
    return plan;
}

}  // namespace quern
