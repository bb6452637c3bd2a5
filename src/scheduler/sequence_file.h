// One sequence as bytes, which a library's caller keeps. docs/library.md gives the format.
#pragma once

#include "base/digest.h"
#include "engine/engine.h"

namespace quern {

/// `identity` stands for all that the state depends on besides a Prefix. Snapshots are left out.
std::vector<std::byte> write_sequence(Engine& engine, Digest identity, const Sequence& sequence);

/// Refuses bytes that are damaged or have another identity, and a sequence that the engine has no room for.
Sequence read_sequence(Engine& engine, Digest identity, std::span<const std::byte> bytes);

}  // namespace quern
