#include "grammar/spellings.h"

namespace quern::grammar {

/// A way to write some characters: as a numeral, in which each place has digits of its own.
struct Spellings::Form {
    CharSet characters;
    std::vector<std::string> places;
    char32_t zero = 0;          ///< What the lowest numeral stands for.
    bool has_any_case = false;  ///< Of the letters A to F.
};

namespace {

std::string bytes_from(int first, int count) {
    std::string bytes(count, 0);
    for (int i = 0; i < count; ++i) bytes[i] = static_cast<char>(first + i);
    return bytes;
}

}  // namespace

const std::vector<Spellings::Form>& Spellings::forms(Encoding encoding) {
    static const std::map<Encoding, std::vector<Form>> all = [] {
        const std::string tail = bytes_from(0x80, 64);
        const std::vector<Form> utf8{{{0, 0x7F}, {bytes_from(0, 128)}},
                                     {{0x80, 0x7FF}, {bytes_from(0xC0, 32), tail}},
                                     {{0x800, 0xFFFF}, {bytes_from(0xE0, 16), tail, tail}},
                                     {{0x10000, CharSet::kLast}, {bytes_from(0xF0, 8), tail, tail, tail}}};

        std::vector<Form> json = utf8;
        json[0].characters = CharSet(' ', 0x7F) - CharSet::of("\"\\");
        for (const std::string_view escape : {"\"\"", "\\\\", "//", "\bb", "\ff", "\nn", "\rr", "\tt"})
            json.push_back({CharSet(escape[0]), {"\\", {escape[1]}}, char32_t(escape[0])});
        const std::string hex = "0123456789ABCDEF";
        json.push_back({{0, 0xFFFF}, {"\\", "u", hex, hex, hex, hex}, 0, true});
        json.push_back({{0x10000, CharSet::kLast},
                        {"\\", "u", "D", "89AB", hex, hex, "\\", "u", "D", "CDEF", hex, hex},
                        0x10000,
                        true});

        const std::vector<Form> bytes{{{0, 0xFF}, {bytes_from(0, 256)}}};
        return std::map<Encoding, std::vector<Form>>{
            {Encoding::Bytes, bytes}, {Encoding::Utf8, utf8}, {Encoding::Json, json}};
    }();
    return all.at(encoding);
}

Spellings::Spellings(Allowance& allowance) : allowance_(allowance) { nodes_.number({}); }

int Spellings::start(const CharSet& characters, Encoding encoding) {
    allowance_.work.spend(Allowance::kSearch * (2 + characters.cost()));
    auto key = std::pair(encoding, characters.bounds());
    if (const auto found = starts_.find(key); found != starts_.end()) return found->second;
    allowance_.memory.spend(256 * characters.cost());

    std::vector<Arc> first_arcs;
    for (const Form& form : forms(encoding)) {
        const CharSet written = characters & form.characters;
        if (written.empty()) continue;
        auto part = std::pair(&form, written.bounds());
        auto found = form_starts_.find(part);
        if (found == form_starts_.end())
            found = form_starts_.emplace(part, spell(part.second, form, 0, form.zero)).first;
        first_arcs.insert(first_arcs.end(), arcs(found->second).begin(), arcs(found->second).end());
    }
    return starts_.emplace(std::move(key), add(std::move(first_arcs))).first->second;
}

/// The digits before `place` have narrowed the character down to a span that starts at `first`.
int Spellings::spell(const CharSet::Bounds& bounds, const Form& form, size_t place, char32_t first) {
    if (place == form.places.size()) return kDone;
    allowance_.work.spend(4 * form.places[place].size());
    char32_t span = 1;
    for (size_t later = place + 1; later < form.places.size(); ++later) span *= form.places[later].size();

    std::vector<Arc> found;
    int any_digits = -1;  // the node for a span that is wholly in the set
    for (const char digit : form.places[place]) {
        const char32_t from = std::exchange(first, first + span);
        const auto bound = std::upper_bound(bounds.begin(), bounds.end(), from);
        const bool is_mixed = bound != bounds.end() && *bound < from + span;
        if (!is_mixed && (bound - bounds.begin()) % 2 == 0) continue;
        if (!is_mixed && any_digits < 0) any_digits = spell(bounds, form, place + 1, from);
        const int target = is_mixed ? spell(bounds, form, place + 1, from) : any_digits;

        const auto byte = static_cast<uint8_t>(digit);
        found.push_back({byte, byte, target});
        if (form.has_any_case && byte >= 'A' && byte <= 'F')
            found.push_back({uint8_t(byte | 0x20), uint8_t(byte | 0x20), target});
    }
    return add(std::move(found));
}

int Spellings::add(std::vector<Arc> arcs) {
    make_set(arcs);
    std::vector<Arc> joined;
    for (const Arc& arc : arcs) {
        if (!joined.empty() && joined.back().target == arc.target && joined.back().last + 1 == arc.first) {
            joined.back().last = arc.last;
        } else {
            joined.push_back(arc);
        }
    }
    allowance_.memory.spend(96 + sizeof(Arc) * joined.size());
    return nodes_.number(std::move(joined));
}

}  // namespace quern::grammar
