// Answers each line of standard input. One sequence lasts throughout, so a turn computes only its new tokens.
#include <iostream>
#include <quern/quern.hpp>

namespace {

void chat(const std::string& name) {
    const quern::api::Model model(name);
    const quern::api::Sequence sequence(model);
    quern::api::ReplyOptions options;
    options.max_tokens = 100;
    options.sampling = model.default_sampling();
    options.sampling->temperature = 0;
    options.on_event = [](const quern_event& event) {
        if (event.kind == QUERN_EVENT_TEXT) std::cout << std::string_view(event.text, event.length) << std::flush;
        return true;
    };

    std::vector<quern::api::Message> messages;
    for (std::string line; std::getline(std::cin, line); std::cout << '\n') {
        messages.push_back({"user", line});
        messages.push_back({"assistant", sequence.chat(messages, options).text});
    }
}

}  // namespace

int main(int argc, char** argv) {
    if (argc != 2) {
        std::cerr << "usage: chat MODEL\n";
        return 2;
    }
    try {
        chat(argv[1]);
    } catch (const std::exception& error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}
