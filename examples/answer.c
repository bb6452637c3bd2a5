/* Streams the answer to one question. Build it with: cc answer.c $(pkg-config --cflags --libs quern) */
#include <quern/quern.h>
#include <stdio.h>

static int32_t print_text(void* user, const quern_event* event) {
    FILE* out = user;
    if (event->kind == QUERN_EVENT_TEXT) fwrite(event->text, 1, event->length, out);
    return fflush(out) != 0; /* which cancels */
}

static quern_error* answer(quern_model* model, quern_sequence* sequence, const char* question) {
    quern_sampling sampling = {.size = sizeof sampling};
    quern_error* error = quern_model_default_sampling(model, &sampling);
    if (error) return error;
    sampling.temperature = 0;

    const quern_message message = {.size = sizeof message, .role = "user", .content = question};
    const quern_reply_options options = {
        .size = sizeof options, .max_tokens = 100, .sampling = &sampling, .on_event = print_text, .user = stdout};
    return quern_chat(sequence, &message, 1, &options, NULL);
}

int main(int argc, char** argv) {
    if (argc != 3) {
        fputs("usage: answer MODEL QUESTION\n", stderr);
        return 2;
    }
    quern_model* model = NULL;
    quern_sequence* sequence = NULL;
    quern_error* error = quern_model_load(argv[1], NULL, &model);
    if (!error) error = quern_sequence_new(model, &sequence);
    if (!error) error = answer(model, sequence, argv[2]);

    const int status = error ? 1 : 0;
    fprintf(error ? stderr : stdout, "%s\n", quern_error_message(error));
    quern_error_free(error);
    quern_sequence_free(sequence);
    quern_model_free(model);
    return status;
}
