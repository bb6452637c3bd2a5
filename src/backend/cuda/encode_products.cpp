#include "backend/cuda/encoder.h"
#include "base/error.h"
#include "quant/formats.h"

namespace quern::cuda {

namespace {

/// Large enough to keep the tensor cores busy, and small enough for a large GPU's cache.
constexpr size_t kPanelHalves = size_t{16} << 20;

bool has_codes(TensorType type) {
    bool found = false;
    format::with(type, [&]<class Format>(Format) { found = format::Quantized<Format>; });
    return found;
}

/// Whether kernels can load 16 bytes at a time from its rows, up to whole runs.
bool is_whole(ConstView x, int width) {
    return width % kRun == 0 && reinterpret_cast<uintptr_t>(x.data) % 16 == 0 && x.stride % 4 == 0;
}

}  // namespace

Encoder::Method Encoder::method_for(TensorType type, bool is_expert) const {
    const bool has_cublas =
        resources_.gpu.has_cublas && !is_expert && (type != TensorType::BF16 || resources_.gpu.multiplies_bfloats());
    if (count(own_rows()) <= (has_cublas && is_plain(type) ? kFewPlainRows : kFewRows)) return Method::Direct;
    // Tensor cores round both sides to 16 bits.
    if (type == TensorType::F32) return has_cublas ? Method::Cublas : Method::Direct;
    if (!has_codes(type) && wants_full_precision()) return Method::Direct;
    return has_cublas ? Method::Cublas : Method::Tiled;
}

/// Adds the form that the matrix wants to `forms`, unless it is there.
void Encoder::prepare(ConstView x, int width, TensorType type, Method method, Domain domain, Activations& forms) {
    if (method == Method::Direct && has_codes(type)) {
        if (forms.codes.data != nullptr) return;
        forms.codes = memory_.rows<RunCodes>(key(Use::Codes, domain), count(domain), width / kRun);
        forms.scales = memory_.rows<RunScale>(key(Use::Scales, domain), count(domain), width / kRun);
        add(row::ToCodes{x, width, forms.codes, forms.scales}, domain);
    } else if (method == Method::Direct || type == TensorType::F32) {
        if (forms.floats.data != nullptr) return;
        forms.floats = x;
        if (is_whole(x, width)) return;
        const View padded = scratch<float>(Use::Floats, domain, width);
        add(row::Pad{x, padded, width}, domain);
        forms.floats = padded;
    } else if (method == Method::Cublas && type == TensorType::BF16) {
        if (forms.bfloats.data != nullptr) return;
        forms.bfloats = scratch<uint16_t>(Use::Bfloats, domain, width);
        add(row::ToBfloats{x, width, forms.bfloats}, domain);
    } else if (forms.halves.data == nullptr) {
        forms.halves = scratch<uint16_t>(Use::Halves, domain, width);
        forms.factors = memory_.rows<float>(key(Use::Factors, domain), count(domain), 1);
        add(row::ToHalves{x, width, forms.halves, forms.factors}, domain);
    }
}

void Encoder::multiply_in_cublas(const DirectProduct::Part& part, const Activations& x) {
    const DeviceMatrix& matrix = part.matrix;
    CublasProduct product{matrix.type,   count(own_rows()), matrix.runs * kRun, matrix.rows,
                          x.halves.data, x.halves.stride,   matrix.data,        part.y};
    if (matrix.type == TensorType::F32)
        std::tie(product.x, product.x_stride) = std::pair(x.floats.data, x.floats.stride);
    if (matrix.type == TensorType::BF16)
        std::tie(product.x, product.x_stride) = std::pair(x.bfloats.data, x.bfloats.stride);
    if (is_plain(matrix.type)) return launch(product);

    const auto panels = static_cast<int>(divide_up(static_cast<size_t>(matrix.rows) * product.inputs, kPanelHalves));
    const int panel_rows = round_up(divide_up(matrix.rows, panels), TiledProduct::kTileRows);
    auto* panel = memory_.array<uint16_t>({Use::Panel, 0},
                                          static_cast<size_t>(std::min(panel_rows, matrix.rows)) * product.inputs);
    product.type = TensorType::F16;
    product.weights = panel;
    for (int first = 0; first < matrix.rows; first += panel_rows) {
        product.outputs = std::min(panel_rows, matrix.rows - first);
        product.y = part.y.from(0, first);
        launch(UnpackPanel{matrix, {first, product.outputs}, panel});
        launch(product);
    }
}

std::vector<Chain::Link> Encoder::multiply(const DirectProduct::Part& part, const Activations& x) {
    const int rows = count(own_rows());
    const TensorType type = part.matrix.type;
    std::vector<Chain::Link> rest;
    switch (method_for(type, false)) {
        case Method::Direct: launch(DirectProduct{.rows = rows, .x = x, .count = 1, .parts = {part}}); return rest;
        case Method::Tiled:
            launch(TiledProduct{
                .rows = rows, .x = x, .part = part, .tile_count = divide_up(rows, TiledProduct::kTileRows)});
            break;
        case Method::Cublas:
            multiply_in_cublas(part, x);
            if (type != TensorType::F32 && type != TensorType::BF16)
                rest.push_back({Function::Multiply, true, x.factors});
    }
    if (part.bias != nullptr) rest.push_back({Function::Add, false, {part.bias, 0}});
    return rest;
}

void Encoder::encode(const op::Linear& op) {
    const int width = input_node(0).width;
    ConstView x = input(0);
    if (op.norm) {
        const View normalized = scratch<float>(Use::Floats, own_rows(), width);
        normalize(*op.norm, x, normalized, width);
        x = normalized;
    }
    std::vector<DirectProduct::Part> parts;
    Activations forms;
    bool is_direct = true;
    const auto add_part = [&](const op::Projection& projection, View y) {
        parts.push_back({memory_.matrix(projection.weight), nullptr, memory_.constant(projection.bias), y});
        const Method method = method_for(projection.weight->type, false);
        prepare(x, width, projection.weight->type, method, own_rows(), forms);
        is_direct = is_direct && method == Method::Direct;
    };
    for (int column = 0; const op::Projection& part : op.parts) {
        add_part(part, output().from(0, column));
        column += rows_of(part.weight);
    }
    if (op.partner) add_part(*op.partner, {});

    if (is_direct && parts.size() <= DirectProduct::kMostParts && op.steps.size() <= Chain::kMostLinks) {
        DirectProduct product{.rows = count(own_rows()),
                              .x = forms,
                              .count = static_cast<int>(parts.size()),
                              .has_partner = op.partner.has_value(),
                              .chain = chain_of(links_of(op.steps))};
        std::ranges::copy(parts, product.parts.begin());
        return launch(product);
    }

    if (op.partner) parts.back().y = scratch<float>(Use::Partner, own_rows(), node().width);
    std::vector<std::vector<Chain::Link>> rests;
    rests.reserve(parts.size());
    for (const DirectProduct::Part& part : parts) rests.push_back(multiply(part, forms));
    std::ranges::copy(links_of(op.steps, parts.back().y), std::back_inserter(rests.front()));
    // The first part's steps may read the last.
    for (size_t i = parts.size(); i-- > 0;) apply(rests[i], parts[i].y, parts[i].y, parts[i].matrix.rows, own_rows());
}

/// Gives all of a TiledProduct but its operands. With few rows, each visit is multiplied alone, and there are no tiles.
TiledProduct Encoder::group_visits(ConstView weights, int expert_count, int chosen) {
    const Domain visits{node().rows, chosen};
    int* experts = memory_.array<int>(key(Use::Visits, visits), count(visits));
    add(row::ListVisits{weights, expert_count, chosen, experts});
    TiledProduct grouped{.rows = count(visits), .x = {}, .part = {}, .visits = {experts}};
    if (count(own_rows()) <= kFewRows) return grouped;
    if (expert_count > GroupVisits::kMostExperts)
        fail("a GPU takes at most {} experts or heads in a layer, not {}; add --device cpu", GroupVisits::kMostExperts,
             expert_count);
    // Each expert that has visits may leave one tile short.
    grouped.tile_count = grouped.rows / TiledProduct::kTileRows + std::min(expert_count, grouped.rows);
    auto* order = memory_.array<int>({Use::Order, 0}, grouped.rows);
    auto* tiles = memory_.array<VisitTile>({Use::Tiles, 0}, grouped.tile_count);
    launch(GroupVisits{experts, grouped.rows, expert_count, order, tiles, grouped.tile_count});
    grouped.order = order;
    grouped.tiles = tiles;
    return grouped;
}

/// The results of the tables lie side by side in `y`.
void Encoder::multiply_experts(std::span<const DeviceMemory::ExpertTable> tables, ConstView x, int width, Domain from,
                               View y, TiledProduct grouped, int chosen) {
    // One launch covers all experts, so if any of them must be multiplied directly, all are.
    std::vector<DeviceMatrix> kinds;
    for (const auto& table : tables) kinds.insert(kinds.end(), table.kinds.begin(), table.kinds.end());
    Method method = Method::Tiled;
    for (const DeviceMatrix& kind : kinds) method = std::min(method, method_for(kind.type, true));
    Activations forms;
    for (const DeviceMatrix& kind : kinds) prepare(x, width, kind.type, method, from, forms);

    grouped.x = forms;
    grouped.visits.per_input_row = chosen / from.visits;
    DirectProduct direct{.rows = grouped.rows, .x = forms, .visits = grouped.visits};
    const int outputs = kinds.front().rows;
    for (const auto& table : tables) {
        grouped.part = {table.kinds.front(), table.on_device, nullptr, y.from(0, direct.count * outputs)};
        direct.parts[direct.count++] = grouped.part;
        if (method == Method::Tiled) launch(grouped);
    }
    if (method == Method::Direct) launch(direct);
    for (size_t i = 0; i < tables.size(); ++i) {
        if (!tables[i].has_additions) continue;
        add(row::AddUpdates{x, width, direct.parts[i].y, outputs, tables[i].on_device, grouped.visits, chosen,
                            field({About::Strengths})},
            {node().rows, chosen});
    }
}

/// Each head is an expert that every row visits.
void Encoder::encode(const op::HeadLinear& op) {
    const auto heads = static_cast<int>(op.heads.size());
    const Domain visits{node().rows, heads};
    const int inputs = input_node(0).width / heads;
    const int outputs = node().width / heads;
    const auto by_row = [&](View by_visit) { return View{by_visit.data, by_visit.stride * heads}; };

    const TiledProduct grouped = group_visits({}, heads, heads);
    const View x = scratch<float>(Use::Hidden, visits, inputs);
    const View y = scratch<float>(Use::Results, visits, outputs);
    add(row::Copy{input(0), by_row(x), input_node(0).width, inputs, static_cast<int>(x.stride)});
    multiply_experts(memory_.experts(node().op), x, inputs, visits, y, grouped, heads);
    add(row::Pick{by_row(y), output(), node().width, outputs, nullptr, static_cast<int>(y.stride)});
}

void Encoder::encode(const op::Experts& op) {
    const Domain visits{node().rows, op.chosen};
    const std::span<const DeviceMemory::ExpertTable> tables = memory_.experts(node().op);
    const TiledProduct grouped = group_visits(input(1), input_node(1).width, op.chosen);

    const int hidden_width = tables[0].kinds.front().rows;
    const View hidden = scratch<float>(Use::Hidden, visits, 2 * hidden_width);
    const View up = hidden.from(0, hidden_width);
    multiply_experts(tables.first(2), input(0), input_node(0).width, own_rows(), hidden, grouped, op.chosen);
    apply(links_of(op.up_steps), up, up, hidden_width, visits);
    std::vector<Chain::Link> gating = links_of(op.gate_steps);
    gating.push_back({Function::Multiply, false, up});
    apply(gating, hidden, hidden, hidden_width, visits);

    const View results = scratch<float>(Use::Results, visits, node().width);
    multiply_experts(tables.last(1), hidden, hidden_width, visits, results, grouped, op.chosen);
    add(row::AddVisits{results, input(1), grouped.visits.experts, op.chosen, output(), node().width});
}

}  // namespace quern::cuda
