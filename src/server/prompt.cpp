#include "server/prompt.h"

#include <openssl/evp.h>

#include <algorithm>

#include "base/rounding.h"
#include "image/decode.h"
#include "server/http_error.h"

namespace quern::server {

namespace {

constexpr size_t kMostPrompts = 256;

std::optional<std::vector<std::byte>> from_base64(std::string_view text) {
    std::vector<unsigned char> digits;
    digits.reserve(text.size() + 2);
    for (const char c : text) {
        if (std::string_view("= \t\r\n").find(c) == std::string_view::npos)
            digits.push_back(c == '-' ? '+' : c == '_' ? '/' : c);
    }
    const size_t size = digits.size() * 3 / 4;
    digits.resize(round_up<size_t>(digits.size(), 4), 'A');
    std::vector<std::byte> bytes(digits.size());
    if (EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()), digits.data(),
                        static_cast<int>(digits.size())) < 0)
        return std::nullopt;
    bytes.resize(size);
    return bytes;
}

Prompt read_prompt(const ServedModel& model, const Field& field) {
    if (field.is_text()) return Prompt::of_text(model, field.text());
    if (!field.is_list()) field.refuse_as_not("a string, or a list of token ids");
    Prompt prompt;
    for (const Field& item : field.items(1)) {
        if (!item.is_text()) {
            prompt.tokens.push_back(item.whole(0, model.loadable->model.input_tokens - 1));
        } else if (prompt.tokens.empty()) {
            prompt = Prompt::of_text(model, item.text());
        } else {
            std::ranges::copy(model.tokenizer.encode(item.text()), std::back_inserter(prompt.tokens));
        }
    }
    prompt.text.reset();
    return prompt;
}

/// Templates for text alone expect a string.
Json simplest_content(const Json& parts) {
    if (parts.empty()) return "";
    return parts.size() == 1 && parts[0].contains("text") ? parts[0]["text"] : parts;
}

Json text_part(const std::string& text) { return {{"type", "text"}, {"text", text}}; }

}  // namespace

Prompt Prompt::of_text(const ServedModel& model, const std::string& text, std::vector<SharedPatches> images) {
    std::vector<Token> tokens = model.tokenizer.encode(text);
    if (!images.empty() && model.plan().count_images(tokens) == 0)
        tokens.insert(tokens.begin(), images.size(), model.plan().senses().require_vision().token);
    return {Kind::Text, model.tokenizer.with_specials(std::move(tokens)), std::move(images), {}, text};
}

std::vector<Prompt> Prompt::read_all(const ServedModel& model, const Field& field) {
    const auto is_token = [](const Json& item) { return item.is_number(); };
    std::vector<Field> sources{field};
    if (field.is_list() && std::ranges::none_of(field.json(), is_token)) sources = field.items(1, kMostPrompts);
    std::vector<Prompt> prompts;
    for (const Field& source : sources) {
        prompts.push_back(read_prompt(model, source));
        if (prompts.back().tokens.empty()) source.refuse("is empty; give it some text");
    }
    return prompts;
}

SharedPatches read_image(const ServedModel& model, const Field& field) {
    std::string_view text = field.text();
    if (!model.plan().senses().vision)
        field.refuse(fmt::format("is an image, which this model cannot take: {}", model.plan().senses().why_no_images));
    constexpr std::string_view kMarker = ";base64,";
    if (const size_t marker = text.find(kMarker); text.starts_with("data:") && marker != std::string_view::npos)
        text.remove_prefix(marker + kMarker.size());
    const auto bytes = from_base64(text);
    if (!bytes) field.refuse("is not base64, and quern fetches no URL and reads no path; send the image itself");
    try {
        const std::lock_guard one_at_a_time(*model.image_decoder);
        return std::make_shared<const Patches>(
            model.plan().senses().vision->prepare(decode_image(*bytes, field.path())));
    } catch (const Error& error) {
        throw HttpError(400, error.what(), field.path());
    }
}

void Chat::begin_message(const std::string& role) {
    messages_.push_back({{"role", role == "developer" ? "system" : role}, {"content", Json::array()}});
}

void Chat::add_text(const std::string& text) {
    Json& parts = messages_.back()["content"];
    if (!parts.empty() && parts.back().contains("text")) {
        parts.back()["text"].get_ref<std::string&>().append("\n").append(text);
    } else {
        parts.push_back(text_part(text));
    }
}

void Chat::add_image(const Field& field) {
    if (std::ssize(images_) == model_.plan().most_images())
        field.refuse(fmt::format("is one more than the {} images that a prompt may have; use fewer", images_.size()));
    images_.push_back(read_image(model_, field));
    messages_.back()["content"].push_back({{"type", "image"}});
}

void Chat::add_reasoning(const std::string& text) {
    if (!text.empty()) messages_.back().emplace("reasoning_content", "").first->get_ref<std::string&>() += text;
}

void Chat::set_effort(const std::string& effort) {
    set("reasoning_effort", effort);
    set("enable_thinking", effort != "none");
}

void Chat::read_template_options(const Field& body) {
    awaits_reply_ = body["add_generation_prompt"].flag_or(true) || body["continue_final_message"].flag_or(false);
    if (const Field options = body["chat_template_kwargs"]) {
        for (const auto& [name, value] : options.members()) {
            if (name == "messages" || name == "add_generation_prompt")
                value.refuse("is not for the template alone; give it in the request itself");
            set(name, value ? value.json() : Json());
        }
    }
}

bool Chat::ends_in_begun_turn() const {
    return awaits_reply_ && !messages_.empty() && messages_.back()["role"] == "assistant" &&
           simplest_content(messages_.back()["content"]).is_string();
}

MarkedText Chat::render(Json messages, bool awaits_reply) const {
    if (!model_.chat_template)
        fail("{}; use a route for plain completions, or start the server with --chat-template", model_.why_no_template);
    for (Json& message : messages) message["content"] = simplest_content(message["content"]);
    Json variables = variables_;
    variables["messages"] = std::move(messages);
    variables["add_generation_prompt"] = awaits_reply;
    return model_.chat_template->render(variables);
}

MarkedText Chat::render() const {
    if (!ends_in_begun_turn()) return render(messages_, awaits_reply_);
    if (messages_.back().contains("reasoning_content"))
        fail("the last message is to be continued, and has reasoning apart from its text; put that in the text");
    MarkedText prompt = render(Json(messages_.begin(), messages_.end() - 1), true);
    const size_t start = prompt.text.size();
    prompt.text += simplest_content(messages_.back()["content"]).get<std::string>();
    if (prompt.text.size() > start) prompt.from_input.push_back({start, prompt.text.size()});
    return prompt;
}

Prompt Chat::prompt() const {
    const bool is_begun = ends_in_begun_turn() && !messages_.back()["content"].empty();
    Prompt prompt{is_begun ? Prompt::Kind::BegunTurn : Prompt::Kind::Turn, model_.tokenizer.encode(render()), images_};
    if (model_.plan().count_images(prompt.tokens) != images_.size())
        fail("the chat template does not write one image token for each image; start the server with another");
    if (model_.plan().needs_snapshots() && std::ssize(prompt.tokens) <= model_.plan().context())
        prompt.boundaries = find_boundaries(prompt.tokens);
    return prompt;
}

/// Only the template knows where a message ends, and some rewrite a message once it is no longer the last. So this
/// renders the conversations that are likeliest to come next, and sees where they part from this one.
std::vector<int> Chat::find_boundaries(const std::vector<Token>& tokens) const {
    std::vector<int> boundaries;
    const auto add_branch = [&](size_t kept, std::initializer_list<const char*> new_roles) {
        Json messages(messages_.begin(), messages_.begin() + kept);
        // No message is likely to start with this character.
        for (const char* role : new_roles)
            messages.push_back({{"role", role}, {"content", Json::array({text_part("§")})}});
        try {
            const std::vector<Token> other = model_.tokenizer.encode(render(std::move(messages), true));
            boundaries.push_back(static_cast<int>(std::ranges::mismatch(tokens, other).in1 - tokens.begin()));
        } catch (const Error&) {
            // A conversation that the template refuses will not come.
        }
    };
    const auto is_user = [](const Json& message) { return message["role"] == "user"; };
    const size_t first_user = std::ranges::find_if(messages_, is_user) - messages_.begin();
    if (first_user > 0 && first_user + 1 < messages_.size()) add_branch(first_user, {"user"});  // another chat
    if (!messages_.empty()) add_branch(messages_.size() - 1, {"user"});                         // an edit
    if (!ends_in_begun_turn()) add_branch(messages_.size(), {"assistant", "user"});             // the next turn
    // The snapshot before the last token stands in for any later one.
    std::erase_if(boundaries, [&](int length) { return length >= std::ssize(tokens); });

    // Earlier messages mostly end in an end token. Steps much shorter than a page would slow the prompt down.
    for (int length = 1, last = 0; length < std::ssize(tokens); ++length) {
        if (length - last >= kPagePositions &&
            std::ranges::count(model_.tokenizer.end_tokens(), tokens[length - 1]) > 0)
            boundaries.push_back(last = length);
    }
    return boundaries;
}

}  // namespace quern::server
