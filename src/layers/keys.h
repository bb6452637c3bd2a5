// Settings that most families spell alike.
#pragma once

#include "checkpoint/name.h"

namespace quern::keys {

constexpr Name kWidth{"embedding_length", "hidden_size|n_embd|d_model"};
constexpr Name kHidden{"feed_forward_length", "intermediate_size|n_inner"};
constexpr Name kContext{"context_length", "max_position_embeddings|n_positions|max_seq_len"};
constexpr Name kHeads{"attention.head_count", "num_attention_heads|n_head|n_heads"};
constexpr Name kKvHeads{"attention.head_count_kv", "num_key_value_heads"};
constexpr Name kHeadSize{"attention.key_length", "head_dim"};
constexpr Name kWindow{"attention.sliding_window", "sliding_window"};
constexpr Name kLeadingDense{"leading_dense_block_count", "first_k_dense_replace|moe_layer_start_index"};
constexpr Name kLayerEpsilon{"attention.layer_norm_epsilon", "layer_norm_epsilon|layer_norm_eps|norm_eps"};
constexpr Name kRmsEpsilon{"attention.layer_norm_rms_epsilon", "rms_norm_eps"};

}  // namespace quern::keys
