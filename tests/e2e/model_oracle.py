"""The fixtures that hold the native model reader to transformers. tools/record-models runs this."""

import json
import sys
from pathlib import Path

import yaml

FOLDER = Path(__file__).resolve().parents[1] / "fixtures/models"
RECORDED = FOLDER / "recorded.json"


def configs():
    """By name: "llama/defaults", "llama/1" and so on, and "llama-3.1-8b/preset"."""
    written = yaml.safe_load((FOLDER / "configs.yaml").read_text())
    found = {}
    for kind, variants in written["types"].items():
        if kind not in written["without_defaults"]:
            found[f"{kind}/defaults"] = {"model_type": kind}
        for number, config in enumerate(variants, 1):
            found[f"{kind}/{number}"] = {"model_type": kind} | config
    return found | {f"{name}/preset": config for name, config in written["presets"].items()}


def recorded():
    return json.loads(RECORDED.read_text())


def comparable(model):
    """Its layers in one order, and with the digits that a trace gives."""

    def rounded(value):
        return float(f"{value:.9g}") if isinstance(value, float) else value

    layers = [sorted((k, rounded(v)) for k, v in layer.items()) for layer in model["layers"]]
    return sorted(layers, key=lambda layer: str(layer).replace(".0)", ")")), model["left_out"]


def ask_transformers(config):
    """Transformers lacks two of the types, and has their attention under other names."""
    from sdpa_bench.models.tracer import trace

    if config["model_type"] == "kimi_k3":
        decoder = trace(config["text_config"])
        return decoder | {"left_out": [*decoder["left_out"], "the vision tower"]}
    if config["model_type"] != "nemotron-nas":
        return trace(config)
    blocks = [block["attention"] for block in config["block_configs"]]
    groups = [b["n_heads_in_group"] for b in blocks if b.get("n_heads_in_group")]
    heads = config.get("num_attention_heads", 32)
    llamas = (
        {"num_key_value_heads": heads // group, "num_hidden_layers": groups.count(group)}
        for group in dict.fromkeys(groups)
    )
    traces = [trace(config | llama | {"model_type": "llama"}) for llama in llamas]
    return traces[0] | {"layers": [layer for one in traces for layer in one["layers"]]}


def record(chosen):
    earlier = recorded() if chosen else {}
    lines = []
    for name, config in configs().items():
        if name not in earlier or name.partition("/")[0] in chosen:
            print(name, file=sys.stderr)
            earlier[name] = {"config": config} | ask_transformers(config)
            del earlier[name]["reads"]
        lines.append(f"{json.dumps(name)}: {json.dumps(earlier[name])}")
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record(sys.argv[1:])
