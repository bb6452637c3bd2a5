#pragma once

#include "chat/reply_plan.h"
#include "chat/template_traits.h"

namespace quern {

class Tokenizer;

/// How reasoning is switched. Whatever is not set is left to the template.
struct ReasoningWishes {
    std::optional<bool> is_on;
    std::optional<std::string> effort;  ///< "none" switches it off, and any other on.
    std::optional<int> budget;

    /// What the sampler must enforce, even if the template has no switch.
    std::optional<int> enforced_budget() const { return is_on.value_or(effort != "none") ? budget : 0; }
};

/// A template, and all that it takes to hold any conversation through it. Const methods are thread-safe.
class ChatFormat {
public:
    /// The tokenizer may show that a model reasons, though its template does not.
    explicit ChatFormat(ChatTemplate chat_template, const Tokenizer* tokenizer = nullptr);

    const ChatTemplate& chat_template() const { return template_; }
    const TemplateTraits& traits() const { return traits_; }

    /// `messages` are as in OpenAI's API, but that a call's arguments are an object, its id may be missing, and an
    /// image is {"type": "image"}. They are adapted to what the template takes. `variables` win over those set here.
    MarkedText render(const Json& messages, std::span<const Tool> tools, const ReasoningWishes& reasoning,
                      const Json& variables) const;

    ReplyPlan plan_reply(const MarkedText& prompt, std::string begun, const ReplyWishes& wishes) const {
        return ReplyPlan::of_turn(traits_.reasoning, *traits_.calls, prompt, std::move(begun), wishes);
    }

    /// All that the parser looks for in a reply.
    std::vector<std::string> markers() const;

private:
    ChatTemplate template_;
    TemplateTraits traits_;
};

}  // namespace quern
