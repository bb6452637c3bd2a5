// quern's C API with owners, containers and exceptions, for C++17 and later. quern.h states the rules.
#pragma once

#include <quern/quern.h>

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// The engine's own names are in plain `quern`, and a program may be linked with both.
namespace quern::api {

using Tokens = std::vector<quern_token>;

class Error : public std::runtime_error {
public:
    explicit Error(const quern_error* error)
        : std::runtime_error(quern_error_message(error)), code_(quern_error_code(error)) {}

    int code() const { return code_; }

private:
    int code_;
};

namespace detail {

inline void check(quern_error* error) {
    const std::unique_ptr<quern_error, void (*)(quern_error*)> owned(error, quern_error_free);
    if (owned) throw Error(error);
}

template <class Struct>
Struct sized() {
    Struct value{};
    value.size = sizeof value;
    return value;
}

/// Calls `make` with the place for a new handle.
template <class Handle, class Make>
std::unique_ptr<Handle, void (*)(Handle*)> own(void (*release)(Handle*), Make make) {
    Handle* handle = nullptr;
    check(make(&handle));
    return {handle, release};
}

template <class Container, class Item>
Container take(Item* items, size_t count) {
    const std::unique_ptr<void, void (*)(void*)> owned(items, quern_free);
    return Container(items, items + count);
}

inline const char* text_or_null(const std::string& text) { return text.empty() ? nullptr : text.c_str(); }

inline std::vector<const char*> pointers_to(const std::vector<std::string>& texts) {
    std::vector<const char*> pointers;
    pointers.reserve(texts.size());
    for (const std::string& text : texts) pointers.push_back(text.c_str());
    return pointers;
}

/// Carries an exception from a callback round the C frames. It cancels the call, and is thrown after that.
template <class Function>
struct Relay {
    template <class... Arguments>
    static int32_t call(void* user, Arguments... arguments) noexcept {
        Relay& relay = *static_cast<Relay*>(user);
        try {
            return relay.function(arguments...) ? 0 : 1;
        } catch (...) {
            relay.failure = std::current_exception();
            return 1;
        }
    }

    void finish(quern_error* error) const {
        if (!failure) return check(error);
        quern_error_free(error);
        std::rethrow_exception(failure);
    }

    Function function;
    std::exception_ptr failure{};
};

}  // namespace detail

/// Copies share it.
using Image = std::shared_ptr<const quern_image>;

struct Input {
    Tokens tokens{};
    std::vector<Image> images{};
    std::vector<float> embeddings{};  ///< With these, the tokens may be left out.
};

struct Message {
    std::string role;
    std::string content;
    std::vector<Image> images{};
};

struct ReplyOptions {
    int max_tokens = 0;
    std::optional<quern_sampling> sampling{};
    std::vector<std::string> stops{};
    std::string json_schema{};
    std::string grammar{};
    std::string regex{};
    int reasoning = QUERN_REASONING_AUTO;
    std::function<bool(const quern_event&)> on_event{};  ///< False cancels.
};

struct Reply : quern_reply {
    std::string text;
    std::string reasoning;
    Tokens tokens;
};

class Model {
public:
    using Progress = std::function<bool(int32_t stage, uint64_t done, uint64_t total)>;  ///< False cancels.

    /// The options need no `size`.
    explicit Model(const std::string& name, quern_model_options options = {}, const Progress& on_progress = {}) {
        using Relay = detail::Relay<const Progress&>;
        Relay relay{on_progress};
        options.size = sizeof options;
        if (on_progress) {
            options.on_progress = Relay::call<int32_t, uint64_t, uint64_t>;
            options.user = &relay;
        }
        quern_model* model = nullptr;
        relay.finish(quern_model_load(name.c_str(), &options, &model));
        handle_.reset(model, quern_model_free);
        detail::check(quern_model_describe(model, &info_));
    }

    quern_model* handle() const { return handle_.get(); }
    const quern_model_info& info() const { return info_; }

    quern_sampling default_sampling() const {
        auto sampling = detail::sized<quern_sampling>();
        detail::check(quern_model_default_sampling(handle(), &sampling));
        return sampling;
    }

    Tokens tokenize(std::string_view text, uint32_t flags = QUERN_ADD_SPECIALS) const {
        quern_token* tokens = nullptr;
        size_t count = 0;
        detail::check(quern_tokenize(handle(), text.data(), text.size(), flags, &tokens, &count));
        return detail::take<Tokens>(tokens, count);
    }

    std::string detokenize(const Tokens& tokens) const {
        char* text = nullptr;
        size_t length = 0;
        detail::check(quern_detokenize(handle(), tokens.data(), tokens.size(), &text, &length));
        return detail::take<std::string>(text, length);
    }

    /// [text, feature]
    std::vector<float> embed(const std::vector<std::string>& texts) const {
        std::vector<float> embeddings(texts.size() * info_.feature_width);
        detail::check(quern_embed(handle(), detail::pointers_to(texts).data(), texts.size(), embeddings.data()));
        return embeddings;
    }

    std::vector<float> rank(const std::string& query, const std::vector<std::string>& documents) const {
        std::vector<float> scores(documents.size());
        detail::check(
            quern_rank(handle(), query.c_str(), detail::pointers_to(documents).data(), scores.size(), scores.data()));
        return scores;
    }

    Image decode_image(std::string_view file) const {
        return detail::own(quern_image_free,
                           [&](auto image) { return quern_image_decode(handle(), file.data(), file.size(), image); });
    }

    Image image_from_pixels(const uint8_t* rgb, int width, int height) const {
        return detail::own(quern_image_free,
                           [&](auto image) { return quern_image_from_pixels(handle(), rgb, width, height, image); });
    }

    Image image_from_state(const float* state, int rows) const {
        return detail::own(quern_image_free,
                           [&](auto image) { return quern_image_from_state(handle(), state, rows, image); });
    }

private:
    std::shared_ptr<quern_model> handle_;
    quern_model_info info_ = detail::sized<quern_model_info>();
};

class Sequence {
public:
    explicit Sequence(const Model& model)
        : Sequence(model.info(), [&](auto made) { return quern_sequence_new(model.handle(), made); }) {}

    static Sequence restore(const Model& model, std::string_view saved) {
        return {model.info(),
                [&](auto made) { return quern_sequence_restore(model.handle(), saved.data(), saved.size(), made); }};
    }

    quern_sequence* handle() const { return handle_.get(); }
    int length() const { return quern_sequence_length(handle()); }
    void cancel() const { quern_sequence_cancel(handle()); }

    Sequence fork() const {
        return {info_, [&](auto made) { return quern_sequence_fork(handle(), made); }};
    }

    /// Returns the new length, which may be less.
    int truncate(int most) const {
        detail::check(quern_sequence_truncate(handle(), most));
        return length();
    }

    void set_strengths(const std::vector<float>& strengths) const {
        detail::check(quern_sequence_set_strengths(handle(), strengths.data(), strengths.size()));
    }

    std::string save() const {
        void* bytes = nullptr;
        size_t size = 0;
        detail::check(quern_sequence_save(handle(), &bytes, &size));
        return detail::take<std::string>(static_cast<char*>(bytes), size);
    }

    std::vector<float> evaluate(const Input& input, int wanted = QUERN_LAST_LOGITS) const {
        const std::vector<const quern_image*> images = handles_of(input.images);
        const quern_input plain = describe(input, images);
        const size_t rows = wanted == QUERN_ALL_LOGITS || wanted == QUERN_ALL_FEATURES ? plain.count : 1;
        const size_t width = wanted >= QUERN_LAST_FEATURES ? info_.feature_width : info_.vocabulary;
        std::vector<float> output(wanted == QUERN_NO_OUTPUT ? 0 : rows * width);
        detail::check(quern_evaluate(handle(), &plain, wanted, output.data(), output.size()));
        return output;
    }

    Reply generate(const Input& prompt, const ReplyOptions& options = {}) const {
        const std::vector<const quern_image*> images = handles_of(prompt.images);
        const quern_input plain = describe(prompt, images);
        return collect(options, [&](auto given, auto reply) { return quern_generate(handle(), &plain, given, reply); });
    }

    Reply chat(const std::vector<Message>& messages, const ReplyOptions& options = {}) const {
        std::vector<std::vector<const quern_image*>> images;
        std::vector<quern_message> plain;
        for (const Message& message : messages) {
            images.push_back(handles_of(message.images));
            plain.push_back(
                {message.role.c_str(), message.content.c_str(), images.back().data(), images.back().size()});
        }
        return collect(options, [&](auto given, auto reply) {
            return quern_chat(handle(), plain.data(), plain.size(), given, reply);
        });
    }

private:
    template <class Make>
    Sequence(const quern_model_info& info, Make make) : info_(info), handle_(detail::own(quern_sequence_free, make)) {}

    static std::vector<const quern_image*> handles_of(const std::vector<Image>& images) {
        std::vector<const quern_image*> handles;
        handles.reserve(images.size());
        for (const Image& image : images) handles.push_back(image.get());
        return handles;
    }

    quern_input describe(const Input& input, const std::vector<const quern_image*>& images) const {
        const size_t width = info_.embedding_width;
        const size_t count = input.tokens.empty() ? input.embeddings.size() / width : input.tokens.size();
        if (!input.embeddings.empty() && input.embeddings.size() != count * width)
            throw std::invalid_argument("the embeddings are not one whole row for each token");
        return {sizeof(quern_input),
                input.tokens.empty() ? nullptr : input.tokens.data(),
                count,
                input.embeddings.empty() ? nullptr : input.embeddings.data(),
                images.data(),
                images.size()};
    }

    template <class Call>
    static Reply collect(const ReplyOptions& options, Call call) {
        Reply reply{detail::sized<quern_reply>(), {}, {}, {}};
        const auto take = [&](const quern_event* event) {
            if (event->kind == QUERN_EVENT_TOKEN) reply.tokens.push_back(event->token);
            if (event->kind == QUERN_EVENT_TEXT) reply.text.append(event->text, event->length);
            if (event->kind == QUERN_EVENT_REASONING) reply.reasoning.append(event->text, event->length);
            return !options.on_event || options.on_event(*event);
        };
        using Relay = detail::Relay<decltype(take)>;
        Relay relay{take};
        const std::vector<const char*> stops = detail::pointers_to(options.stops);
        const quern_reply_options plain{sizeof plain,
                                        options.max_tokens,
                                        options.reasoning,
                                        options.sampling ? &*options.sampling : nullptr,
                                        stops.data(),
                                        stops.size(),
                                        detail::text_or_null(options.json_schema),
                                        detail::text_or_null(options.grammar),
                                        detail::text_or_null(options.regex),
                                        Relay::template call<const quern_event*>,
                                        &relay};
        relay.finish(call(&plain, static_cast<quern_reply*>(&reply)));
        return reply;
    }

    quern_model_info info_;
    std::unique_ptr<quern_sequence, void (*)(quern_sequence*)> handle_;
};

}  // namespace quern::api
