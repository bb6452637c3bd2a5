#include "state/batch.h"

namespace quern {

void Batch::clear() {
    for (RowSet* rows : {&all, &wanted}) {
        rows->tokens.clear();
        rows->positions.clear();
        rows->sequences.clear();
    }
    wanted_rows.clear();
    page_tables.clear();
}

void Batch::add(const Sequence& sequence, std::span<const Token> tokens, int wanted_count) {
    const int count = static_cast<int>(tokens.size());
    const auto append = [&](RowSet& rows, int i) {
        rows.tokens.push_back(tokens[i]);
        rows.positions.push_back(sequence.length() + i);
        rows.sequences.push_back(static_cast<int>(page_tables.size()));
    };
    for (int i = 0; i < count; ++i) {
        if (i >= count - wanted_count) {
            wanted_rows.push_back(all.size());
            append(wanted, i);
        }
        append(all, i);
    }
    page_tables.push_back(sequence.pages());
}

}  // namespace quern
