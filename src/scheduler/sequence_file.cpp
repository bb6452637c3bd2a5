#include "scheduler/sequence_file.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/rounding.h"
#include "engine/state_full.h"

namespace quern {

namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint64_t kVersion = 1;
constexpr std::array kMagic{'Q', 'U', 'E', 'R', 'N', 'S', 'E', 'Q'};

struct Header {
    std::array<char, 8> magic = kMagic;
    uint64_t version = kVersion;
    Digest identity;
    Digest checksum;  // of all that follows
};
static_assert(sizeof(Header) == 48);

[[noreturn]] void fail_damaged() { fail("the saved state is damaged; save it again"); }

class Writer {
public:
    std::span<std::byte> extend(size_t size) {
        bytes.resize(bytes.size() + size);
        return std::span(bytes).last(size);
    }
    void number(size_t value) { std::ranges::copy(std::bit_cast<std::array<std::byte, 8>>(value), extend(8).begin()); }
    void array(const auto& items) {
        number(items.size());
        const std::span<const std::byte> own = std::as_bytes(std::span(items));
        std::ranges::copy(own, extend(own.size()).begin());
    }

    std::vector<std::byte> bytes;
};

class Reader {
public:
    explicit Reader(std::span<const std::byte> bytes) : rest_(bytes) {}

    size_t left() const { return rest_.size(); }
    std::span<const std::byte> take(size_t size) {
        if (size > left()) fail_damaged();
        return std::exchange(rest_, rest_.subspan(size)).first(size);
    }
    size_t number(size_t most) {
        uint64_t value = 0;
        std::memcpy(&value, take(sizeof value).data(), sizeof value);
        if (value > most) fail_damaged();
        return value;
    }
    template <class T>
    std::vector<T> array() {
        std::vector<T> items(number(left() / sizeof(T)));
        std::ranges::copy(take(sizeof(T) * items.size()), std::as_writable_bytes(std::span(items)).begin());
        return items;
    }

private:
    std::span<const std::byte> rest_;
};

/// Those that a sequence needs in order to go on, and then its slot.
std::vector<PageRef> own_pages(const StateLayout& layout, const Sequence& sequence) {
    std::vector<PageRef> pages;
    if (sequence.length() == 0) return pages;
    for (int group = 0; group < std::ssize(layout.groups); ++group) {
        if (layout.groups[group].of != CacheSpec::Of::Sequence) continue;
        const auto [begin, end] = PageRange::in_window(layout.groups[group].window, sequence.length());
        for (int page = begin; page < end; ++page) pages.push_back({group, sequence.pages(group)[page]});
    }
    if (layout.slots > 0) pages.push_back({PageRef::kSlots, sequence.slot_to_read()});
    return pages;
}

void require_room(Engine& engine, const StateAmount& amount) {
    engine.forget_inputs();
    while (!engine.has_room(amount)) {
        if (!engine.drop_unused_images()) throw StateFull();
    }
    engine.take_back_lent_memory(amount);
}

void check_header(std::span<const std::byte> bytes, Digest identity) {
    Header header;
    if (bytes.size() >= sizeof header) std::memcpy(&header, bytes.data(), sizeof header);
    if (bytes.size() < sizeof header || header.magic != kMagic)
        fail("these bytes are no saved state of quern's; give what saving a sequence gave");
    if (header.version != kVersion) fail("the saved state has format {}; use a later quern", header.version);
    if (header.checksum != Hasher().add_bytes(bytes.subspan(sizeof header)).digest()) fail_damaged();
    if (header.identity != identity) {
        fail(
            "the state was saved with another model, other adapters, or another KV type or processor; load the model "
            "as it was, or compute the tokens again");
    }
}

/// An image that the engine already has is shared. Any other stays the sequence's own, since only its bytes vouch for
/// it.
std::shared_ptr<const ImageState> read_image(Engine& engine, Reader& reader, std::span<const float> strengths) {
    Patches patches;
    patches.rows = static_cast<int>(reader.number(engine.capacity().batch.patches));
    patches.real_rows = static_cast<int>(reader.number(patches.rows));
    if (patches.real_rows == 0) fail_damaged();
    patches.values = reader.array<float>();
    patches.labels.resize(reader.number(reader.left() / sizeof(uint64_t)));
    for (std::vector<int>& labels : patches.labels) labels = reader.array<int>();

    const StateLayout& layout = engine.capacity().state;
    const int group = layout.image_group();
    Reader pages(reader.take(divide_up(patches.real_rows, kPagePositions) * layout.page_bytes(group)));
    const ImageKey key = engine.image_key(std::make_shared<const Patches>(std::move(patches)), strengths);
    if (std::shared_ptr<const ImageState> known = engine.state().find_image(key)) return known;
    require_room(engine, engine.state().needed_for_image(*key.patches));
    std::shared_ptr<const ImageState> image = engine.state().reserve_image(key);
    for (const PageId page : image->pages.pages())
        engine.storage().write({group, page}, pages.take(layout.page_bytes(group)));
    return image;
}

}  // namespace

std::vector<std::byte> write_sequence(Engine& engine, Digest identity, const Sequence& sequence) {
    const StateLayout& layout = engine.capacity().state;
    Writer writer;
    const auto add_page = [&](PageRef page) {
        engine.storage().read(page, writer.extend(layout.page_bytes(page.group)));
    };
    writer.extend(sizeof(Header));
    writer.array(sequence.strengths());
    writer.array(sequence.tokens());
    writer.number(sequence.images().size());
    for (const auto& [position, image] : sequence.images()) {
        const Patches& patches = *image->key.patches;
        for (const int number : {position, patches.rows, patches.real_rows}) writer.number(number);
        writer.array(patches.values);
        writer.number(patches.labels.size());
        for (const std::vector<int>& labels : patches.labels) writer.array(labels);
        for (const PageId page : image->pages.pages()) add_page({layout.image_group(), page});
    }
    for (const PageRef page : own_pages(layout, sequence)) add_page(page);
    const Header header{.identity = identity,
                        .checksum = Hasher().add_bytes(std::span(writer.bytes).subspan(sizeof(Header))).digest()};
    std::memcpy(writer.bytes.data(), &header, sizeof header);
    return std::move(writer.bytes);
}

Sequence read_sequence(Engine& engine, Digest identity, std::span<const std::byte> bytes) {
    check_header(bytes, identity);
    Reader reader(bytes.subspan(sizeof(Header)));
    Sequence sequence = engine.new_sequence();
    const std::vector<float> strengths = reader.array<float>();
    engine.check_strengths(strengths);
    sequence.set_strengths(strengths);
    const std::vector<Token> tokens = reader.array<Token>();
    engine.check_length(tokens.size());
    const auto is_valid = [&](Token token) {
        return (token >= Sequence::kEmbedded && token < engine.input_tokens()) || token == engine.senses().source;
    };
    if (!std::ranges::all_of(tokens, is_valid)) fail_damaged();

    const size_t images = reader.number(engine.senses().tower_token() ? engine.most_images() : 0);
    for (size_t first_free = 0; sequence.images().size() < images;) {
        const size_t position = reader.number(tokens.size());
        if (position < std::exchange(first_free, position + 1) || position == tokens.size() ||
            (tokens[position] != Sequence::kEmbedded && tokens[position] != engine.senses().tower_token()))
            fail_damaged();
        sequence.attach({static_cast<int>(position), read_image(engine, reader, strengths)});
    }
    const auto is_spelled = [&](const Sequence::Image& image) { return tokens[image.position] != Sequence::kEmbedded; };
    if (std::cmp_not_equal(std::ranges::count_if(sequence.images(), is_spelled), engine.count_images(tokens)))
        fail_damaged();

    const StateLayout& layout = engine.capacity().state;
    if (!tokens.empty()) {
        require_room(engine, engine.state_for(static_cast<int>(tokens.size())));
        sequence.leap(tokens);
    }
    for (const PageRef page : own_pages(layout, sequence))
        engine.storage().write(page, reader.take(layout.page_bytes(page.group)));
    if (reader.left() > 0) fail_damaged();
    if (layout.needs_snapshots() && !tokens.empty()) sequence.snapshot();
    return sequence;
}

}  // namespace quern
