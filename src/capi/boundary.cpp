#include "capi/boundary.h"

#include <cstdlib>

#include "engine/engine_plan.h"
#include "engine/state_full.h"
#include "tokenizer/unicode.h"

struct quern_error {
    int32_t code;
    const char* message;
    std::string storage{};
};

namespace quern {

/// Takes the place of base/assertion.cpp's, since the process is not the library's to end.
void assertion_failed(const char* condition, const char* file, int line) {
    throw std::logic_error(fmt::format("internal error at {}:{}: {} does not hold", file, line, condition));
}

namespace capi {

namespace {

/// It needs no memory of its own, and is never written to or freed.
quern_error* out_of_memory() {
    static const quern_error kError{QUERN_ERROR_MEMORY, "out of memory; try a smaller model or input"};
    return const_cast<quern_error*>(&kError);
}

/// A message may name a path in any encoding.
std::string as_utf8(std::string text) {
    for (size_t at = 0; at < text.size();) {
        const tokenizer::Character character = tokenizer::character_at(text, at);
        if (!character.valid()) text.replace(at, character.size, character.size, '?');
        at += character.size;
    }
    return text;
}

quern_error* make_error(int32_t code, const char* message) noexcept {
    try {
        auto* error = new quern_error{code, nullptr, as_utf8(message)};
        error->message = error->storage.c_str();
        return error;
    } catch (const std::bad_alloc&) {
        return out_of_memory();
    }
}

}  // namespace

quern_error* error_from_exception() noexcept {
    try {
        throw;
    } catch (const WrongArgument& error) {
        return make_error(QUERN_ERROR_ARGUMENT, error.what());
    } catch (const PromptTooLong& error) {
        return make_error(QUERN_ERROR_TOO_LONG, error.what());
    } catch (const StateFull& error) {
        return make_error(QUERN_ERROR_FULL, error.what());
    } catch (const Cancelled& error) {
        return make_error(QUERN_ERROR_CANCELLED, error.what());
    } catch (const std::runtime_error& error) {
        return make_error(QUERN_ERROR_FAILED, error.what());
    } catch (const std::bad_alloc&) {
        return out_of_memory();
    } catch (const std::length_error&) {
        return out_of_memory();
    } catch (const std::exception& error) {
        return make_error(QUERN_ERROR_INTERNAL, error.what());
    } catch (...) {
        return make_error(QUERN_ERROR_ARGUMENT, "a callback threw an exception; return 1 from it instead");
    }
}

size_t checked_size(const void* tagged, size_t first_size, const char* name) {
    constexpr size_t kLargest = 4096;
    size_t size = 0;
    std::memcpy(&size, tagged, sizeof size);
    if (size < first_size || size > kLargest) refuse("'{}' has a size of {}; set that to its sizeof", name, size);
    return size;
}

void require_no_newer_fields(std::span<const std::byte> rest, const char* name) {
    if (std::ranges::any_of(rest, [](std::byte byte) { return byte != std::byte{0}; }))
        refuse("'{}' sets a field that quern {} lacks; leave it zero, or use a later library", name, quern_version());
}

void* copy_for_caller(std::span<const std::byte> bytes) {
    auto* copy = static_cast<std::byte*>(std::malloc(bytes.size() + 1));
    if (copy == nullptr) throw std::bad_alloc();
    *std::ranges::copy(bytes, copy).out = std::byte{0};
    return copy;
}

}  // namespace capi

}  // namespace quern

const char* quern_version() { return QUERN_VERSION; }

void quern_free(void* memory) { std::free(memory); }

int32_t quern_error_code(const quern_error* error) { return error != nullptr ? error->code : 0; }

const char* quern_error_message(const quern_error* error) { return error != nullptr ? error->message : ""; }

void quern_error_free(quern_error* error) {
    if (error != quern::capi::out_of_memory()) delete error;
}
