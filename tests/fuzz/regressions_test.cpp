// A case for each kind of fault that fuzzing has found.
#include "chat/replies.h"
#include "checkpoint/folder_pooling.h"
#include "grammar/matching.h"
#include "support/errors.h"
#include "support/scratch_folder.h"

namespace quern {

namespace {

TEST(Regressions, TextThatTheGrammarAllowsNeverOpensACall) {
    ReplyWishes wishes;
    wishes.tools.tools = test::weather_tools();
    for (const ReasoningFormat& reasoning : reasoning_formats()) {
        for (const CallFormat& calls : call_formats()) {
            if (calls.trigger.empty()) continue;
            SCOPED_TRACE(reasoning.name + " with " + calls.name);
            const ReplyPlan plan = ReplyPlan::of_turn(&reasoning, calls, {}, "", wishes);
            for (const std::string& open : {reasoning.answer_open, reasoning.remark_open}) {
                EXPECT_TRUE(grammar::starts(plan.grammar, open + "See ?"));
                EXPECT_FALSE(grammar::starts(plan.grammar, fmt::format("{}See {}?", open, calls.trigger)));
            }
        }
    }
}

TEST(Regressions, AFoldersNameFromAFileCannotBreakAMessagesLine) {
    const test::ScratchFolder folder;
    folder.write("modules.json", R"([{"type": "Pooling", "path": "a\nb"}])");
    Metadata settings = Metadata::from_json_file(folder.write("config.json", "{}"));
    EXPECT_ERROR(add_pooling_settings(folder.path(), settings), R"('a\x0ab', which is no ordinary folder)");
}

}  // namespace

}  // namespace quern
