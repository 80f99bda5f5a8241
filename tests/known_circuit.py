"""Small studies of GPT-2, in which the indirect-object circuit stands in for a planted one."""

import csv

from causalcheck.engine import load_study

ROWS = 52
TASK = """
[tasks.ioi]
path = "names.csv"
prompt = "When {first} and {second} went out, {giver} gave a drink to"
metric = "logit_difference"
answers = ["{receiver}", "{giver}"]
"""
CIRCUIT = f"""
extends = "circuit"
claims.required = []
model.name = "openai-community/gpt2"
component.heads = ["7.3", "7.9", "8.6", "8.10"]
tasks.everyday_text = {{ rows = 32, smallest_effect = 0.2 }}
{TASK}
counterfactual = "When {{first}} and {{second}} went out, {{receiver}} gave a drink to"
discovery_rows = 4
"""
EXPERIMENT = f"""
claims.declared = ["interventions", "intervention_controls", "published_shares"]
claims.required = []
model = {{ name = "openai-community/gpt2", dtype = "float32" }}
components.mine.heads = ["7.3", "7.9", "8.6", "8.10"]
circuit.tolerance = 50
{TASK}
counterfactual = {{ giver = "{{receiver}}" }}

[interventions.mine_patched]
says = "Patching them turns the preference round."
components = ["mine"]
expect = "less"
control = true
published = -89
"""


def save_study(folder):
    with load_study("gpt2-ioi").tasks["ioi"].path.open(newline="") as file:
        rows = list(csv.DictReader(file))[:ROWS]
    lines = [
        ",".join([*(row["io"], row["s1"])[:: 1 if number % 2 else -1], row["s1"], row["io"]])
        for number, row in enumerate(rows)
    ]
    (folder / "names.csv").write_text("\n".join(["first,second,giver,receiver", *lines]))
    (folder / "experiment.toml").write_text(EXPERIMENT)
    (folder / "circuit.toml").write_text(CIRCUIT)
    return folder / "circuit.toml"
