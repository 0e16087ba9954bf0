"""The schema and the manual stay in step with the code."""

import json
import re

import jsonschema
import pytest
import yaml
from conftest import ROOT, counted, execute

COMMANDS = ["run", "support", "check", "flops", "backends", "report", "compare", "history"]
COMMANDS += ["verdict", "describe"]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SCHEMA = json.loads((ROOT / "configs/schema.json").read_text())


def test_the_schema_is_the_programs():
    assert json.loads(execute("schema").stdout) == SCHEMA, "sdpa-bench schema >configs/schema.json"


@pytest.mark.parametrize("config", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.stem)
def test_shipped_configs_are_valid(config):
    jsonschema.validate(yaml.safe_load(config.read_text()), SCHEMA)
    assert counted(config.stem)


def test_the_config_reference_has_the_schemas_keys():
    sections = [SCHEMA, SCHEMA["properties"]["measure"], SCHEMA["definitions"]["sweep"]]
    keys = {key for section in sections for key in section["properties"]}
    first_cells = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/config.md").read_text(), re.MULTILINE)
    assert {key for cell in first_cells for key in re.findall(r"`(\w+)`", cell)} == keys


@pytest.mark.parametrize("command", COMMANDS)
def test_the_manual_has_every_flag(command):
    flags = set(
        re.findall(r"^ +(?:-\w, *)?(--[\w-]+)", execute(command, "-h").stdout, re.MULTILINE)
    )
    axes = {"--" + key.replace("_", "-") for key in SCHEMA["definitions"]["axes"]["properties"]}
    documented = set(re.findall(r"--[\w-]+", "".join(page.read_text() for page in PAGES)))
    assert "--help" in flags
    assert flags - axes <= documented


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
