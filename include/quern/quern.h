/* quern's C API. docs/library.md is the guide.
 *
 * Errors. A function that can fail returns NULL on success, and otherwise an error for the caller to free. It then
 * gives no handle, array or text. The library prints nothing and does not end the process.
 *
 * Structs. Each that has a `size` must have it set to its sizeof, and the rest zeroed before it is filled in. Zero is
 * an option's default, unless its comment says otherwise. In a struct that the library fills in, `size` becomes the
 * bytes that it knows of.
 *
 * Versions. Later ones only add functions, fields at the ends of such structs, and values of enums, so programs need
 * not be built again. Pass over an event or a stage that you do not know, and take such an error for a plain failure.
 *
 * Threads. Any threads may use a model, an image or a canceller at once. A sequence is for one call at a time. Calls on
 * one model take turns, step by step, and do not change each other's results. A calling thread needs 2 MiB of stack,
 * and the default floating-point environment. The library installs no signal handler, and its threads take no signals.
 *
 * Handles. They can be freed in any order: a sequence keeps its model loaded. Freeing NULL does nothing. A forked child
 * must load its own model: one that it inherits refuses to compute, and freeing that does nothing.
 *
 * Text. It is UTF-8, and ends at a zero byte unless it has a length. The library keeps no pointer past a call.
 */
#ifndef QUERN_QUERN_H
#define QUERN_QUERN_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming,performance-enum-size): this is C */
#include <stddef.h>
#include <stdint.h>

#define QUERN_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef struct quern_error quern_error;
typedef struct quern_model quern_model;
typedef struct quern_sequence quern_sequence;
typedef struct quern_image quern_image;
typedef struct quern_canceller quern_canceller;
typedef int32_t quern_token;

/* Such as "0.1.0". */
QUERN_API const char* quern_version(void);
/* Frees an array or a text that a function gave. */
QUERN_API void quern_free(void* memory);

/* ---- Errors ---- */

enum {
    QUERN_ERROR_FAILED = 1,   /* A file, a download, a device, or a text such as a schema could not be used. */
    QUERN_ERROR_ARGUMENT = 2, /* The call broke a rule of this header, or a number or token in it is out of range. */
    QUERN_ERROR_TOO_LONG = 3, /* The tokens do not fit in the context. */
    QUERN_ERROR_CANCELLED = 4,
    QUERN_ERROR_MEMORY = 5,
    QUERN_ERROR_INTERNAL = 6, /* A fault in quern. Free the model and its sequences. */
    QUERN_ERROR_FULL = 7      /* The model has no room for more state. Free a sequence, and try again. */
};

QUERN_API int32_t quern_error_code(const quern_error* error);
/* One line, with the cause and the remedy. It lasts as long as the error. */
QUERN_API const char* quern_error_message(const quern_error* error);
QUERN_API void quern_error_free(quern_error* error);

/* ---- Cancelling ---- */

/* It must outlast the calls that it is given to. */
QUERN_API quern_error* quern_canceller_new(quern_canceller** canceller);
/* Ends each of those calls after its present step, and any later one at once. A signal handler may call it. */
QUERN_API void quern_cancel(quern_canceller* canceller);
QUERN_API void quern_canceller_free(quern_canceller* canceller);

/* For quern_evaluate, quern_embed and quern_rank, which also take NULL. */
typedef struct quern_call_options {
    size_t size;
    const quern_canceller* canceller;
} quern_call_options;

/* ---- Models ---- */

enum { QUERN_DOWNLOADING = 1, QUERN_LOADING = 2 };
/* Is called on the loading thread, with counts of bytes. Any result but 0 cancels. */
typedef int32_t (*quern_progress_callback)(void* user, int32_t stage, uint64_t done, uint64_t total);

enum { QUERN_LORA = 0, QUERN_CONTROL_VECTOR = 1 };
typedef struct quern_adapter {
    size_t size;
    const char* path;
    int32_t kind;
    float strength; /* That of a new sequence. Usually 1; at 0 the adapter is off. */
} quern_adapter;

/* Each means what the command line's flag of that name does. */
typedef struct quern_model_options {
    size_t size;
    int32_t threads;
    int32_t context;
    int32_t chunk;
    int32_t sequences; /* How many full ones there is room for: by default 16. They cost memory only as they fill. */
    uint64_t memory;
    const char* device; /* "auto", "cpu" or "cuda". */
    const char* kv_type;
    const char* quant;
    const char* draft;
    const char* chat_template;
    const char* mmproj;
    const quern_adapter* adapters;
    size_t adapter_count;
    quern_progress_callback on_progress;
    void* user;
    const quern_canceller* canceller;
    uint64_t takes_image_state; /* If not 0, the vision tower is left out, for quern_image_from_state. */
} quern_model_options;

typedef struct quern_model_info {
    size_t size;
    uint64_t weight_bytes;
    int32_t context;
    int32_t vocabulary;      /* The logits for a token. 0 for a model that only embeds or ranks. */
    int32_t embedding_width; /* Of an input embedding. */
    int32_t feature_width;   /* Of a token's features, and of a text's embedding. 0 for a model that gives none. */
    quern_token image_token; /* -1 for a model that takes no images. */
    int32_t adapter_count;
    int32_t can_chat;
    int32_t can_rank; /* Whether it has a head for that. */
} quern_model_info;

/* `name` is a GGUF file, a safetensors folder, owner/repo[:QUANT] or an Ollama name. `options` may be NULL. */
QUERN_API quern_error* quern_model_load(const char* name, const quern_model_options* options, quern_model** model);
QUERN_API void quern_model_free(quern_model* model);
QUERN_API quern_error* quern_model_describe(const quern_model* model, quern_model_info* info);
/* The tokens that end a reply. */
QUERN_API quern_error* quern_model_end_tokens(const quern_model* model, quern_token** tokens, size_t* count);

/* ---- Text ---- */

enum {
    QUERN_ADD_SPECIALS = 1, /* Adds what the start and end of a raw text get, such as BOS. */
    QUERN_PLAIN_TEXT = 2    /* For a stranger's text: the spelling of a control token does not count as that token. */
};

QUERN_API quern_error* quern_tokenize(const quern_model* model, const char* text, size_t length, uint32_t flags,
                                      quern_token** tokens, size_t* count);
/* Control tokens are spelled out. The text is valid UTF-8, and a zero byte follows it. */
QUERN_API quern_error* quern_detokenize(const quern_model* model, const quern_token* tokens, size_t count, char** text,
                                        size_t* length);
/* What a token adds in the middle of a text, which may be only a part of a character. */
QUERN_API quern_error* quern_token_bytes(const quern_model* model, quern_token token, void** bytes, size_t* size);

/* `embeddings` has room for count * feature_width numbers. They are pooled and normalised in the model's own way. */
QUERN_API quern_error* quern_embed(quern_model* model, const char* const* texts, size_t count,
                                   const quern_call_options* options, float* embeddings);
/* A score for each document: the model's own, or else the cosine of the two embeddings. */
QUERN_API quern_error* quern_rank(quern_model* model, const char* query, const char* const* documents, size_t count,
                                  const quern_call_options* options, float* scores);

/* ---- Images. Each is for the model that it was made with. ---- */

/* From the bytes of a JPEG, PNG or WebP file. */
QUERN_API quern_error* quern_image_decode(const quern_model* model, const void* bytes, size_t size,
                                          quern_image** image);
/* Row by row, with 3 bytes for a pixel. */
QUERN_API quern_error* quern_image_from_pixels(const quern_model* model, const uint8_t* rgb, int32_t width,
                                               int32_t height, quern_image** image);
/* What a vision tower and its projector gave elsewhere: rows * embedding_width numbers, without the rows of padding. */
QUERN_API quern_error* quern_image_from_state(const quern_model* model, const float* state, int32_t rows,
                                              quern_image** image);
QUERN_API void quern_image_free(quern_image* image);

/* ---- Sequences. One holds the tokens that the model has seen, and the state that they left. ---- */

typedef struct quern_input {
    size_t size;
    const quern_token* tokens; /* With embeddings, it may be NULL. */
    size_t count;
    const float* embeddings;          /* If set, count * embedding_width numbers, in place of the tokens' own. */
    const quern_image* const* images; /* One for each image token, in order. */
    size_t image_count;
} quern_input;

QUERN_API quern_error* quern_sequence_new(quern_model* model, quern_sequence** sequence);
/* The two share their state until either goes on. */
QUERN_API quern_error* quern_sequence_fork(const quern_sequence* sequence, quern_sequence** fork);
QUERN_API void quern_sequence_free(quern_sequence* sequence);
QUERN_API int32_t quern_sequence_length(const quern_sequence* sequence);
/* Those that it holds, with -1 for an input embedding. The last token of a reply is not yet among them. */
QUERN_API quern_error* quern_sequence_tokens(const quern_sequence* sequence, quern_token** tokens, size_t* count);
/* Forgets the tokens from `length` on. A window or a recurrent model may have to go further back, so ask for the length
 * afterwards. */
QUERN_API quern_error* quern_sequence_truncate(quern_sequence* sequence, int32_t length);
/* One for each adapter. A change empties the sequence. */
QUERN_API quern_error* quern_sequence_set_strengths(quern_sequence* sequence, const float* strengths, size_t count);

/* The first call of either reads the whole model, to tell it from others. */
QUERN_API quern_error* quern_sequence_save(const quern_sequence* sequence, void** bytes, size_t* size);
/* Refuses bytes that are damaged, or that were saved with another model, other adapters or other kernels. */
QUERN_API quern_error* quern_sequence_restore(quern_model* model, const void* bytes, size_t size,
                                              quern_sequence** sequence);

enum { QUERN_NO_OUTPUT = 0, QUERN_LAST_LOGITS, QUERN_ALL_LOGITS, QUERN_LAST_FEATURES, QUERN_ALL_FEATURES };

/* Adds the input to the sequence. `output` has room for `capacity` numbers, and gets a row for the last token or for
 * each. If the call is cancelled or fails midway, the tokens that were computed stay in the sequence, and their rows in
 * `output`. */
QUERN_API quern_error* quern_evaluate(quern_sequence* sequence, const quern_input* input,
                                      const quern_call_options* options, int32_t wanted, float* output,
                                      size_t capacity);

/* ---- Generating ---- */

typedef struct quern_bias {
    quern_token token;
    float bias; /* Minus infinity bans the token. */
} quern_bias;

/* Zero is no default here. Start from quern_model_default_sampling. */
typedef struct quern_sampling {
    size_t size;
    uint64_t seed;
    float temperature;
    int32_t top_k;
    float top_p;
    float min_p;
    float repeat_penalty;
    float frequency_penalty;
    float presence_penalty;
    int32_t penalty_window;
    const quern_bias* biases;
    size_t bias_count;
} quern_sampling;

/* The model's own settings, with a random seed. */
QUERN_API quern_error* quern_model_default_sampling(const quern_model* model, quern_sampling* sampling);

enum { QUERN_EVENT_TOKEN = 1, QUERN_EVENT_TEXT = 2, QUERN_EVENT_REASONING = 3 };

/* Each sampled token is an event. Text follows as it becomes certain, in whole characters. */
typedef struct quern_event {
    size_t size;
    int32_t kind;
    quern_token token;
    const char* text; /* It lasts for the call. */
    size_t length;
} quern_event;

/* Is called on the generating thread, and may call the library for any other sequence. Any result but 0 cancels. */
typedef int32_t (*quern_event_callback)(void* user, const quern_event* event);

enum { QUERN_REASONING_AUTO = 0, QUERN_REASONING_ON = 1, QUERN_REASONING_OFF = 2 };

typedef struct quern_reply_options {
    size_t size;
    int32_t max_tokens; /* 0 for as many as fit. */
    int32_t reasoning;  /* For a chat. */
    const quern_sampling* sampling;
    const char* const* stops; /* The text ends before the first of these. */
    size_t stop_count;
    /* At most one of these three constrains the answer. */
    const char* json_schema;
    const char* grammar;
    const char* regex;
    quern_event_callback on_event;
    void* user;
    const quern_canceller* canceller;
} quern_reply_options;

enum {
    QUERN_FINISH_END = 1, /* The model ended its reply. */
    QUERN_FINISH_STOP = 2,
    QUERN_FINISH_MAX_TOKENS = 3,
    QUERN_FINISH_CONTEXT_FULL = 4,
    QUERN_FINISH_CANCELLED = 5 /* This is no error. */
};

typedef struct quern_reply {
    size_t size;
    int32_t finish;
    int32_t prompt_tokens;
    int32_t cached_tokens; /* Those of the prompt that the sequence already held. */
    int32_t output_tokens;
} quern_reply;

typedef struct quern_message {
    size_t size;
    const char* role; /* "system", "user" or "assistant". If the last message is the assistant's, it is continued. */
    const char* content;
    const quern_image* const* images; /* They come before the text. */
    size_t image_count;
} quern_message;

/* Each takes the whole prompt, and computes only what the sequence does not already hold. Whatever else that holds is
 * forgotten. `options` and `reply` may be NULL. */
QUERN_API quern_error* quern_generate(quern_sequence* sequence, const quern_input* prompt,
                                      const quern_reply_options* options, quern_reply* reply);
QUERN_API quern_error* quern_chat(quern_sequence* sequence, const quern_message* messages, size_t count,
                                  const quern_reply_options* options, quern_reply* reply);
/* The tokens that quern_chat would go on from. Of the options, only `reasoning` counts. */
QUERN_API quern_error* quern_chat_prompt(const quern_model* model, const quern_message* messages, size_t count,
                                         const quern_reply_options* options, quern_token** tokens, size_t* token_count);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming,performance-enum-size) */

#endif
