#include "server/prompt.h"

#include <algorithm>

#include "base/base64.h"
#include "image/decode.h"
#include "server/http_error.h"

namespace quern::server {

namespace {

constexpr size_t kMostPrompts = 256;

Prompt read_prompt(const ServedModel& model, const Field& field) {
    if (field.is_text()) return Prompt::of_text(model, field.text());
    if (!field.is_list()) field.refuse_as_not("a string, or a list of token ids");
    Prompt prompt;
    for (const Field& item : field.items(1)) {
        if (!item.is_text()) {
            prompt.tokens.push_back(read_token(model, item));
        } else if (prompt.tokens.empty()) {
            prompt = Prompt::of_text(model, item.text());
        } else {
            std::ranges::copy(model.tokenizer.encode(item.text()), std::back_inserter(prompt.tokens));
        }
    }
    prompt.text.reset();
    return prompt;
}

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

Token read_token(const ServedModel& model, const Field& field) {
    return field.whole(0, model.plan().input_tokens() - 1);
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

std::vector<SharedPatches> read_images(const ServedModel& model, const Field& field) {
    if (!field) return {};
    std::vector<SharedPatches> images;
    for (const Field& image : field.items(0, model.plan().most_images())) images.push_back(read_image(model, image));
    return images;
}

}  // namespace quern::server
