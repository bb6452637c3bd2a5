#include "grammar/schema/normal_forms.h"

#include <algorithm>

#include "grammar/numbering.h"
#include "tokenizer/normalizer.h"

namespace quern::grammar {

namespace {

bool declares_in_another_form(const Keywords& schema, const std::string& name, Budget& budget) {
    tokenizer::Normalizer nfc;
    nfc.unicode_form(tokenizer::UnicodeForm::Nfc);
    const auto composed = [&](const std::string& text) {
        budget.spend(1 + text.size() / 4);
        return nfc.apply({text, {}}).text;
    };
    const std::string wanted = composed(name);
    return std::ranges::any_of(schema.property_order,
                               [&](const std::string& other) { return other != name && composed(other) == wanted; });
}

/// `value` is what the shape asks of the property `name`.
bool forbids_for_its_form(const Shape& shape, const std::string& name, const Conjunction& value, Budget& budget) {
    return std::ranges::any_of(shape.parts, [&](const Keywords* part) {
        const Keywords* others = part->other_properties;
        return others && others->limits.types == 0 && std::ranges::count(value, others) > 0 &&
               declares_in_another_form(*part, name, budget);
    });
}

}  // namespace

void blame_normal_forms(const Conjunction& root, Shapes& shapes, Budget& budget) {
    // A value that may be left out is never the cause.
    Numbering<Conjunction> needed;
    needed.number(root);
    for (int i = 0; i < needed.size(); ++i) {
        for (const Shape& shape : shapes.of(needed[i])) {
            if (shape.candidates()) continue;
            if (shape.limits.types == kArray && shape.limits.items.least > 0) needed.number(shape.item(0));
            if (!(shape.limits.types & kObject)) continue;
            for (const Keywords* part : shape.parts) {
                for (const std::string& name : part->required) {
                    const Conjunction value = shape.property(name, budget);
                    needed.number(value);
                    if (!forbids_for_its_form(shape, name, value, budget)) continue;
                    refuse(part->path + ".required",
                           fmt::format("{} is in another Unicode normal form than in properties, and no other "
                                       "names are allowed; write both in NFC",
                                       quote(name)));
                }
            }
        }
    }
}

}  // namespace quern::grammar
