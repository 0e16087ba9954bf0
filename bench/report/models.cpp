#include "bench/report/models.h"

#include <fmt/format.h>

namespace sdpa {
namespace {

std::string layer_features(const Layer& layer) {
  const Case& c = layer.geometry;
  Words words;
  if (c.causal != Causal::none) words.emplace_back("causal");
  for (const char* name :
       {"window", "window_left", "window_right", "attention_chunk", "prefix", "topk"}) {
    const Axis& axis = *find_axis(name);
    if (!is_default(axis, c)) words.push_back(fmt::format("{} {}", name, axis.text(c)));
  }
  if (c.alibi) words.emplace_back("ALiBi");
  if (c.mask != MaskKind::none) words.emplace_back(layer.bias_per_head ? "bias per head" : "bias");
  if (c.sinks) words.emplace_back("sinks");
  if (c.scale) words.push_back(fmt::format("scale {:.4g}", *c.scale));
  if (c.softcap > 0) words.push_back(fmt::format("softcap {:g}", c.softcap));
  if (c.dropout > 0) words.push_back(fmt::format("dropout {:g}", c.dropout));
  if (layer.latent_dim > 0)
    words.push_back(fmt::format("latent {}/{}", layer.latent_dim, layer.latent_dim_v));
  return join(words, ", ");
}

// The second only where it differs.
std::string both_sizes(std::int64_t first, std::int64_t second) {
  return second == 0 || second == first ? std::to_string(first)
                                        : fmt::format("{}/{}", first, second);
}

std::string own_length(const Case& c) {
  const auto text = [](std::int64_t size) { return size > 0 ? std::to_string(size) : "any"; };
  if (c.seq_q != c.seq_kv) return text(c.seq_q) + "/" + text(c.seq_kv);
  return c.seq_q > 0 ? text(c.seq_q) : "";
}

std::string model_remark(const Model& model) {
  Words parts;
  if (model.source != "preset")
    parts.push_back(model.type.empty() ? model.source : model.type + ", " + model.source);
  if (!model.left_out.empty()) parts.push_back("left out: " + listing(model.left_out));
  return join(parts, "; ");
}

}  // namespace

Table models_table(const std::vector<Model>& models) {
  Table table{{{"model"},
               {"part"},
               {"layers", true},
               {"heads/kv", true},
               {"dim/v", true},
               {"seq", true},
               {"attention"},
               {"notes"}}};
  for (const Model& model : models) {
    Words notes = model.notes;
    if (const std::string remark = model_remark(model); !remark.empty())
      notes.insert(notes.begin(), remark + (notes.empty() ? "" : "."));
    for (const Layer& layer : model.layers) {
      const Case& c = layer.geometry;
      const bool is_first = &layer == model.layers.data();
      table.rows.push_back(
          {{is_first ? model.name : "", layer.part, layer.calls ? std::to_string(*layer.calls) : "",
            both_sizes(c.heads, c.kv_heads), both_sizes(c.head_dim, c.head_dim_v), own_length(c),
            layer_features(layer), is_first ? join(notes, " ") : ""}});
    }
  }
  drop_empty_columns(table);
  return table;
}

std::string models_text(const std::vector<Model>& models) {
  std::string text;
  for (const Model& model : models) {
    const std::string remark = model_remark(model);
    text += terminal_sentence("Model " + model.name + (remark.empty() ? "" : ": ") + remark);
    for (const Layer& layer : model.layers) {
      const Case& c = layer.geometry;
      const std::string noun = layer.part.empty() ? "layer" : layer.part + " layer";
      Words facts{both_sizes(c.heads, c.kv_heads) + " heads",
                  "dim " + both_sizes(c.head_dim, c.head_dim_v)};
      if (const std::string length = own_length(c); !length.empty())
        facts.push_back("seq " + length);
      if (const std::string more = layer_features(layer); !more.empty()) facts.push_back(more);
      text +=
          terminal_paragraph(one_line((layer.calls ? quantity(*layer.calls, noun) : noun + "s") +
                                      ": " + join(facts, ", ")),
                             2, 4);
    }
    for (const std::string& note : model.notes) text += terminal_paragraph(one_line(note), 2, 4);
  }
  return text;
}

}  // namespace sdpa
