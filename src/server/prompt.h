// From what a request says to the tokens that a model reads.
#pragma once

#include <string>
#include <vector>

#include "server/field.h"
#include "server/served_model.h"

namespace quern::server {

struct Prompt {
    enum class Kind {
        Text,       ///< To be continued.
        Turn,       ///< A chat that awaits a reply.
        BegunTurn,  ///< The same, with the start of the reply given.
    };

    /// As `run --raw` reads it. Text that spells no image token for its images gets them in front.
    static Prompt of_text(const ServedModel& model, const std::string& text, std::vector<SharedPatches> images = {});
    /// A string, a list of token ids and strings, or a list of several prompts.
    static std::vector<Prompt> read_all(const ServedModel& model, const Field& field);

    Kind kind = Kind::Text;
    std::vector<Token> tokens;
    std::vector<SharedPatches> images{};
    std::vector<int> boundaries{};      ///< As in Request.
    std::optional<std::string> text{};  ///< What a plain one was made from, if it came as text.
    std::optional<ReplyPlan> reply{};   ///< For a chat.
    int second_text = 0;                ///< As in Request.
};

/// The id of a token that the model can be fed.
Token read_token(const ServedModel& model, const Field& field);

/// An image in base64, bare or as a data: URL. Any other URL, and any path, is refused.
SharedPatches read_image(const ServedModel& model, const Field& field);
/// A list of those, or nothing.
std::vector<SharedPatches> read_images(const ServedModel& model, const Field& field);

}  // namespace quern::server
