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

/// Calls `give` with the places for an array and its length.
template <class Container, class Item, class Give>
Container take(Give give) {
    Item* items = nullptr;
    size_t count = 0;
    check(give(&items, &count));
    const std::unique_ptr<void, void (*)(void*)> owned(items, quern_free);
    const auto* first = static_cast<const typename Container::value_type*>(owned.get());
    return Container(first, first + count);
}

inline const char* c_text(const std::string& text) {
    if (text.find('\0') != std::string::npos) throw std::invalid_argument("a text holds a zero byte; remove it");
    return text.c_str();
}

inline const char* text_or_null(const std::string& text) { return text.empty() ? nullptr : c_text(text); }

inline std::vector<const char*> pointers_to(const std::vector<std::string>& texts) {
    std::vector<const char*> pointers;
    pointers.reserve(texts.size());
    for (const std::string& text : texts) pointers.push_back(c_text(text));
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

/// Copies share it. Once cancelled, it stays so.
class Canceller {
public:
    Canceller() : handle_(detail::own(quern_canceller_free, quern_canceller_new)) {}

    quern_canceller* handle() const { return handle_.get(); }
    void cancel() const { quern_cancel(handle()); }

private:
    std::shared_ptr<quern_canceller> handle_;
};

struct CallOptions {
    std::optional<Canceller> canceller{};
};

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
    std::optional<Canceller> canceller{};
};

struct Reply : quern_reply {
    std::string text;
    std::string reasoning;
    Tokens tokens;
};

namespace detail {

inline std::vector<const quern_image*> handles_of(const std::vector<Image>& images) {
    std::vector<const quern_image*> handles;
    handles.reserve(images.size());
    for (const Image& image : images) handles.push_back(image.get());
    return handles;
}

inline quern_call_options describe(const CallOptions& options) {
    return {sizeof(quern_call_options), options.canceller ? options.canceller->handle() : nullptr};
}

/// It points into the messages that it is made from.
struct Conversation {
    explicit Conversation(const std::vector<Message>& given) {
        for (const Message& message : given) {
            const std::vector<const quern_image*>& own = images.emplace_back(handles_of(message.images));
            messages.push_back(
                {sizeof(quern_message), c_text(message.role), c_text(message.content), own.data(), own.size()});
        }
    }

    std::vector<std::vector<const quern_image*>> images;
    std::vector<quern_message> messages;
};

}  // namespace detail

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
        relay.finish(quern_model_load(detail::c_text(name), &options, &model));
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

    Tokens end_tokens() const {
        return detail::take<Tokens, quern_token>([&](auto... out) { return quern_model_end_tokens(handle(), out...); });
    }

    Tokens tokenize(std::string_view text, uint32_t flags = QUERN_ADD_SPECIALS) const {
        return detail::take<Tokens, quern_token>(
            [&](auto... out) { return quern_tokenize(handle(), text.data(), text.size(), flags, out...); });
    }

    std::string detokenize(const Tokens& tokens) const {
        return detail::take<std::string, char>(
            [&](auto... out) { return quern_detokenize(handle(), tokens.data(), tokens.size(), out...); });
    }

    std::string token_bytes(quern_token token) const {
        return detail::take<std::string, void>([&](auto... out) { return quern_token_bytes(handle(), token, out...); });
    }

    Tokens chat_prompt(const std::vector<Message>& messages, int reasoning = QUERN_REASONING_AUTO) const {
        const detail::Conversation plain(messages);
        auto options = detail::sized<quern_reply_options>();
        options.reasoning = reasoning;
        return detail::take<Tokens, quern_token>([&](auto... out) {
            return quern_chat_prompt(handle(), plain.messages.data(), messages.size(), &options, out...);
        });
    }

    /// [text, feature]
    std::vector<float> embed(const std::vector<std::string>& texts, const CallOptions& options = {}) const {
        const quern_call_options given = detail::describe(options);
        std::vector<float> embeddings(texts.size() * info_.feature_width);
        detail::check(
            quern_embed(handle(), detail::pointers_to(texts).data(), texts.size(), &given, embeddings.data()));
        return embeddings;
    }

    std::vector<float> rank(const std::string& query, const std::vector<std::string>& documents,
                            const CallOptions& options = {}) const {
        const quern_call_options given = detail::describe(options);
        std::vector<float> scores(documents.size());
        detail::check(quern_rank(handle(), detail::c_text(query), detail::pointers_to(documents).data(), scores.size(),
                                 &given, scores.data()));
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

    Tokens tokens() const {
        return detail::take<Tokens, quern_token>([&](auto... out) { return quern_sequence_tokens(handle(), out...); });
    }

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
        return detail::take<std::string, void>([&](auto... out) { return quern_sequence_save(handle(), out...); });
    }

    std::vector<float> evaluate(const Input& input, int wanted = QUERN_LAST_LOGITS,
                                const CallOptions& options = {}) const {
        const quern_call_options given = detail::describe(options);
        const std::vector<const quern_image*> images = detail::handles_of(input.images);
        const quern_input plain = describe(input, images);
        const size_t rows = wanted == QUERN_ALL_LOGITS || wanted == QUERN_ALL_FEATURES ? plain.count : 1;
        const size_t width = wanted >= QUERN_LAST_FEATURES ? info_.feature_width : info_.vocabulary;
        std::vector<float> output(wanted == QUERN_NO_OUTPUT ? 0 : rows * width);
        detail::check(quern_evaluate(handle(), &plain, &given, wanted, output.data(), output.size()));
        return output;
    }

    Reply generate(const Input& prompt, const ReplyOptions& options = {}) const {
        const std::vector<const quern_image*> images = detail::handles_of(prompt.images);
        const quern_input plain = describe(prompt, images);
        return collect(options, [&](auto given, auto reply) { return quern_generate(handle(), &plain, given, reply); });
    }

    Reply chat(const std::vector<Message>& messages, const ReplyOptions& options = {}) const {
        const detail::Conversation plain(messages);
        return collect(options, [&](auto given, auto reply) {
            return quern_chat(handle(), plain.messages.data(), messages.size(), given, reply);
        });
    }

private:
    template <class Make>
    Sequence(const quern_model_info& info, Make make) : info_(info), handle_(detail::own(quern_sequence_free, make)) {}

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
                                        &relay,
                                        options.canceller ? options.canceller->handle() : nullptr};
        relay.finish(call(&plain, static_cast<quern_reply*>(&reply)));
        return reply;
    }

    quern_model_info info_;
    std::unique_ptr<quern_sequence, void (*)(quern_sequence*)> handle_;
};

}  // namespace quern::api
