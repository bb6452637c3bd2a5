#include "base/digest.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <new>

namespace quern {

std::string Digest::hex() const { return fmt::format("{:016x}{:016x}", high, low); }

void Hasher::Free::operator()(XXH3_state_s* state) const { XXH3_freeState(state); }

Hasher::Hasher() : state_(XXH3_createState()) {
    if (!state_) throw std::bad_alloc();
    XXH3_128bits_reset(state_.get());
}

Hasher& Hasher::add_bytes(std::span<const std::byte> bytes) {
    XXH3_128bits_update(state_.get(), bytes.data(), bytes.size());
    return *this;
}

Digest Hasher::digest() const {
    const XXH128_hash_t hash = XXH3_128bits_digest(state_.get());
    return {hash.low64, hash.high64};
}

}  // namespace quern
